#include "server/tables/draws.h"

#include <algorithm>

#include "proto/sampling.h"

namespace embedserve::server {
namespace {

constexpr double kLeastYield = 0.125;
constexpr size_t kMostCandidates = size_t{1} << 24;

// The position with `rank` unmasked positions before it.
uint32_t Unmasked(uint32_t rank, std::span<const uint32_t> mask) {
  const auto after = std::ranges::partition_point(
      mask, [&](const uint32_t& masked) { return masked - (&masked - mask.data()) <= rank; });
  return rank + (after - mask.begin());
}

}  // namespace

Draws::Draws(const kernels::DrawJob& source, bool distinct, std::span<const uint32_t> excluded)
    : source_(source), distinct_(distinct), barred_(excluded.begin(), excluded.end()) {
  if (distinct) barred_.reserve(barred_.size() + source.positions.size());
}

Draws Draws::From(const Table& table, uint64_t seed, bool distinct, const Ids& excluded,
                  std::span<uint32_t> out) {
  table.Resolve(excluded);
  std::vector<uint32_t> barred(excluded.positions.begin(), excluded.positions.end());
  const std::optional<SamplingWeights>& weights = table.progress.weights;
  if (!weights) barred.push_back(table.padding());
  std::erase(barred, kernels::kNone);
  kernels::DrawJob job{{.part_size = static_cast<uint32_t>(table.size())}, seed, 0, 0, out};
  if (weights) {
    job.tree = weights->tree;
  } else {
    for (uint32_t& position : barred) position = table.RankAt(position);
  }
  return {job, distinct, barred};
}

void Draws::Ask(std::vector<kernels::DrawJob>& plain, Jobs::Masked& masked) {
  if (!filtered()) {
    plain.push_back(source_);
    return;
  }
  const bool masking = !mask_.empty() || yield_ < kLeastYield;
  const auto needed = static_cast<double>(source_.positions.size() - found_);
  const auto enough = static_cast<size_t>(1.05 * needed / (masking ? 1 : yield_)) + 4;
  candidates_.resize(std::min(enough, kMostCandidates));
  kernels::DrawJob job = source_;
  job.positions = candidates_;
  source_.first_draw += candidates_.size();
  if (!masking) {
    plain.push_back(job);
    return;
  }
  mask_.assign(barred_.begin(), barred_.end());
  std::ranges::sort(mask_);
  if (job.tree.weights != nullptr) {
    masked_weights_.resize(mask_.size());
    masked.masks.push_back({job.tree, mask_, nullptr, masked_weights_.data()});
    masked.draws.push_back(job);
  } else if (mask_.size() < job.tree.part_size) {
    job.tree.part_size -= mask_.size();
    plain.push_back(job);
  } else {
    std::ranges::fill(candidates_, kernels::kNone);
  }
}

absl::Status Draws::Collect() {
  if ((filtered() ? candidates_[0] : source_.positions[0]) == kernels::kNone) {
    return NothingLeft(std::ssize(source_.positions), static_cast<int64_t>(found_));
  }
  if (!filtered()) {
    found_ = source_.positions.size();
    return absl::OkStatus();
  }
  const size_t before = found_;
  for (uint32_t position : candidates_) {
    if (done()) break;
    if (source_.tree.weights == nullptr) position = Unmasked(position, mask_);
    if (distinct_ ? barred_.insert(position).second : !barred_.contains(position)) {
      source_.positions[found_++] = position;
    }
  }
  yield_ = static_cast<double>(found_ - before) / static_cast<double>(candidates_.size());
  return absl::OkStatus();
}

}  // namespace embedserve::server
