#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace embedserve::kernels {

// Reuses memory that is slow to get. Thread-safe; what it hands out may outlive it.
class MemoryPool {
 public:
  using Source = std::function<absl::StatusOr<Memory>(size_t bytes)>;

  // Keeps up to `idle_limit` bytes that nobody is using.
  MemoryPool(Source source, size_t idle_limit);

  absl::StatusOr<Memory> Allocate(size_t bytes);

 private:
  class Shelf;

  Source source_;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace embedserve::kernels
