#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/memory_pool.h"

namespace embedserve::kernels::cuda {

// A lane with its own stream on GPU `ordinal`. The pools must outlive it.
absl::StatusOr<std::unique_ptr<Lane>> NewCudaLane(int ordinal, MemoryPool& device_memory,
                                                  MemoryPool& pinned_memory);

}  // namespace embedserve::kernels::cuda
