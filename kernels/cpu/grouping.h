// Brings the gradients of each row together, keeping their order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/jobs.h"

namespace embedserve::kernels::cpu {

struct Contribution {
  const float* gradient;
  uint32_t slot;
  float weight;
};

// How many contributions GroupByRow needs room for.
size_t GroupingRoom(std::span<const UpdateJob> jobs);

// For each job its contributions, within `room`, with those to one slot side by side.
std::vector<std::span<const Contribution>> GroupByRow(std::span<const UpdateJob> jobs,
                                                      Contribution* room, ThreadPool& pool);

}  // namespace embedserve::kernels::cpu
