#pragma once

#include <cstddef>
#include <memory>

namespace embedserve::simulator {

// A stack that a host thread can enter and leave, known to the sanitizers.
class Fiber {
 public:
  // `body` starts at the first Resume, and never returns.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Runs the fiber until it yields. Fibers do not nest.
  void Resume();
  // Goes back to the caller of Resume.
  static void Yield();
  static Fiber* Running();

 private:
  // Where execution goes on.
  struct Place {
    void* registers[5] = {};  // All null before a fiber has started.
    const void* stack = nullptr;
    size_t stack_bytes = 0;
    void* tsan_fiber = nullptr;
  };

  static void Start();
  static void Switch(Place& from, Place& to);
  static void Jump(Place& to);

  void (*body_)();
  std::unique_ptr<std::byte[]> stack_;
  Place inside_;
  Place outside_;
};

}  // namespace embedserve::simulator
