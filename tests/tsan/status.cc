// Tells ThreadSanitizer that every user of a shared absl::Status is done before the last frees it.
#include "absl/status/status.h"

#include <sanitizer/tsan_interface.h>

#include <atomic>

#include "tests/tsan/abseil.h"

namespace absl {
ABSL_NAMESPACE_BEGIN

HIDDEN void Status::UnrefNonInlined(uintptr_t rep) {
  static std::atomic_flag busy;  // Relaxed, so that it orders nothing else.
  while (busy.test_and_set(std::memory_order_relaxed)) {
  }
  __tsan_release(RepToPointer(rep));
  __tsan_acquire(RepToPointer(rep));
  REAL(void, "_ZN*6Status15UnrefNonInlinedEm", rep);
  busy.clear(std::memory_order_relaxed);
}

ABSL_NAMESPACE_END
}  // namespace absl
