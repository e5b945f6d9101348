// Brings the gradients of each row together, keeping their order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/jobs.h"

namespace embedserve::kernels::cpu {

// The gradient of a bag, or of one id if ids have weights.
struct Source {
  const float* gradient;
  float weight;
};

// Small, since sorting these is bound by the caches.
struct Contribution {
  uint32_t slot;
  uint32_t source;
};

// The contributions of one job, with those to one slot side by side.
struct Grouped {
  std::span<const Contribution> all;
  // Null if there is just one part, without weights. A source is then a row of `gradients`.
  const Source* sources;
  const float* gradients;
  size_t dim;

  size_t size() const { return all.size(); }
  const float* Row(size_t i) const {
    return sources == nullptr ? gradients + all[i].source * dim : sources[all[i].source].gradient;
  }
  float Weight(size_t i) const { return sources == nullptr ? 1 : sources[all[i].source].weight; }

  bool StartsRow(size_t i) const {
    return i == 0 || i >= all.size() || all[i].slot != all[i - 1].slot;
  }
  size_t EndOfRow(size_t start) const {
    const uint32_t slot = all[start].slot;
    while (++start < all.size() && all[start].slot == slot) {
    }
    return start;
  }
};

// The bytes that GroupByRow needs.
size_t GroupingRoom(std::span<const UpdateJob> jobs);

// One result for each job, within `room`.
std::vector<Grouped> GroupByRow(std::span<const UpdateJob> jobs, std::byte* room, ThreadPool& pool);

}  // namespace embedserve::kernels::cpu
