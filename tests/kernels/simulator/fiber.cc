#include "tests/kernels/simulator/fiber.h"

#include <ucontext.h>

#include "absl/base/config.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

// For functions that are entered on one stack and left on another. With no_sanitize, Clang would
// still record each entry, until ThreadSanitizer's own stack overflowed.
#ifdef __clang__
#define SWITCHES_STACKS __attribute__((noinline, disable_sanitizer_instrumentation))
#else
#define SWITCHES_STACKS __attribute__((noinline, no_sanitize("address", "thread")))
#endif

namespace embedserve::simulator {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;

constinit thread_local Fiber* running = nullptr;

}  // namespace

Fiber::Fiber(void (*body)())
    : body_(body), stack_(std::make_unique_for_overwrite<std::byte[]>(kStackBytes)) {
  inside_.stack = stack_.get();
  inside_.stack_bytes = kStackBytes;
#ifdef ABSL_HAVE_THREAD_SANITIZER
  inside_.tsan_fiber = __tsan_create_fiber(0);
  outside_.tsan_fiber = __tsan_get_current_fiber();
#endif
}

Fiber::~Fiber() {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_destroy_fiber(inside_.tsan_fiber);
#endif
}

Fiber* Fiber::Running() { return running; }

void Fiber::Resume() {
  running = this;
  Switch(outside_, inside_);
  running = nullptr;
}

void Fiber::Yield() { Switch(running->inside_, running->outside_); }

void Fiber::Start() {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(nullptr, &running->outside_.stack,
                                  &running->outside_.stack_bytes);
#endif
  running->body_();
}

// A kernel switches at every shuffle, and swapcontext would make a system call each time.
SWITCHES_STACKS void Fiber::Switch(Place& from, Place& to) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#endif
  if (__builtin_setjmp(from.registers) == 0) Jump(to);
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
#endif
}

SWITCHES_STACKS void Fiber::Jump(Place& to) {
  const bool started = to.registers[0] != nullptr;
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_switch_to_fiber(to.tsan_fiber, 0);
#endif
  if (started) __builtin_longjmp(to.registers, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = const_cast<void*>(to.stack), .ss_size = to.stack_bytes};
  context.uc_link = nullptr;
  makecontext(&context, Start, 0);
  setcontext(&context);
}

}  // namespace embedserve::simulator
