// Every kernel is a task: a plain struct with `void Run(int64_t thread) const`, made for one job.
// One launch runs all of a step's tasks of one type, each on its own range of blocks.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/cuda/operation.h"
#include "kernels/cuda/tuning.h"

#define DEVICE __device__ __forceinline__

namespace embedserve::kernels::cuda {

// The first of [first, last) for which `holds` is false, given that it is false from there on.
template <class Predicate>
DEVICE uint32_t PartitionPoint(uint32_t first, uint32_t last, Predicate holds) {
  while (first < last) {
    const uint32_t middle = first + (last - first) / 2;
    if (holds(middle)) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

// Of `count` consecutive ranges that begin at `starts`, the one that contains `position`.
DEVICE uint32_t RangeOf(const uint32_t* starts, uint32_t count, uint32_t position) {
  return PartitionPoint(1, count, [&](uint32_t i) { return __ldg(starts + i) <= position; }) - 1;
}

// A task may have a kBlocksPerSm of its own.
template <class Task>
constexpr int BlocksPerSm() {
  if constexpr (requires { Task::kBlocksPerSm; }) {
    return Task::kBlocksPerSm;
  } else {
    return kUsualBlocksPerSm;
  }
}

template <class Task>
__global__ void __launch_bounds__(kBlockThreads, BlocksPerSm<Task>()) RunTasks(TaskList list) {
  const uint32_t index = RangeOf(list.first_blocks, list.count, blockIdx.x);
  const int64_t block = blockIdx.x - __ldg(list.first_blocks + index);
  const Task task = static_cast<const Task*>(list.tasks)[index];
  task.Run(block * kBlockThreads + threadIdx.x);
}

// Plans task.Run(thread) for each thread below `threads`, and for the rest of their last block.
template <class Task>
void Launch(Operation& operation, int step, const Task& task, int64_t threads) {
  static_assert(std::is_trivially_copyable_v<Task> && alignof(Task) <= Arena::kAlignment);
  operation.AddTask(step, RunTasks<Task>, std::as_bytes(std::span(&task, 1)), threads);
}

}  // namespace embedserve::kernels::cuda
