#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/memory_pool.h"

namespace embedserve::kernels::cuda {

// Lays arrays one after another in blocks from a pool, and gives the blocks back when destroyed.
class Arena {
 public:
  // That of the widest load.
  static constexpr size_t kAlignment = 16;

  explicit Arena(MemoryPool& pool) : pool_(pool) {}

  // Arrays that are closer than kAlignment are in the same block, so one transfer may span them.
  absl::StatusOr<std::byte*> Take(size_t bytes);

 private:
  MemoryPool& pool_;
  std::vector<Memory> blocks_;
  std::byte* next_ = nullptr;
  size_t left_ = 0;
  size_t total_ = 0;
};

}  // namespace embedserve::kernels::cuda
