#pragma once

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "kernels/budget.h"

namespace embedserve::kernels::cpu {

// Zero-filled host memory that grows without being copied, on huge pages once it is large. Its
// first pages are left for the caller to fill, which several threads can do. Later ones are touched
// at once, so that the next check of what is left counts them, and no write waits for them.
class GrowingMemory {
 public:
  // With no budget, charging is left to the caller.
  explicit GrowingMemory(std::shared_ptr<Budget> budget);
  GrowingMemory(GrowingMemory&& other) noexcept;
  GrowingMemory& operator=(GrowingMemory&& other) noexcept;
  ~GrowingMemory();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // Does nothing unless `bytes` is larger than size(). It holds `users` exclusively just while
  // data() and size() change, and calls `changed` before it lets go. A failure changes nothing.
  absl::Status Grow(
      size_t bytes, absl::Mutex* users = nullptr, absl::FunctionRef<void()> changed = [] {});

 private:
  std::shared_ptr<Budget> budget_;
  Charge charge_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace embedserve::kernels::cpu
