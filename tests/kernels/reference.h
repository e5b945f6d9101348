#pragma once

#include <cstdint>
#include <memory>

#include "kernels/device.h"

namespace embedserve::kernels {

// What jobs.h says, one value at a time and with no thought for speed. It shares the math of single
// values with the back ends, which math_test.cc checks by other means, and none of their loops.
std::unique_ptr<Device> NewReferenceDevice();

// The position that `random_bits` draws from a tree in host memory.
uint32_t DrawWith(const WeightTree& tree, uint64_t random_bits);

}  // namespace embedserve::kernels
