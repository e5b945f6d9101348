#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace embedserve::simulator {

// Calls `thread` for each thread of the grid, with threadIdx and its like set. Successive launches
// take their blocks and threads in different orders, and no two threads run in lockstep.
void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread);

}  // namespace embedserve::simulator
