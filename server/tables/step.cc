#include "server/tables/step.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve::server {
namespace {

// Gives a hashed table its parts, with numbers for keys, each in the slice that its key goes to.
absl::Status Number(std::span<const Gradients::Part* const> parts, Step::Target& target,
                    const Shards& shards) {
  KeyWrite& keys = *target.keys;
  // Under this layout, position n * count + s has slot n in slice s.
  const auto count = static_cast<int>(target.slices.size());
  const Layout routing = Layout::Interleaved(count, count);
  target.numbers = std::make_unique<Arena>();
  for (const Gradients::Part* part : parts) {
    Bags bags = part->gradients.bags;
    const std::span<uint32_t> numbers = target.numbers->New<uint32_t>(bags.slots.size());
    std::span<const int64_t> listed = part->keys;
    if (!std::ranges::equal(bags.slots, std::views::iota(size_t{0}, listed.size()))) {
      const std::span<int64_t> picked = target.numbers->New<int64_t>(numbers.size());
      std::ranges::transform(bags.slots, picked.begin(), [&](uint32_t i) { return part->keys[i]; });
      listed = picked;
    }
    RETURN_IF_ERROR(keys.Number(listed, numbers.data(), shards));
    if (count > 1) {
      for (uint32_t& number : numbers) number = number * count + keys.SliceOf(number);
    }
    bags.slots = numbers;
    const std::span<const Bags> slices = BySlice(bags, routing, *target.numbers);
    for (int slice = 0; slice < count; ++slice) {
      if (slices[slice].slots.empty()) continue;
      target.slices[slice].push_back({slices[slice], part->gradients.gradients});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Step> Step::Gather(std::span<const Share> ranks, const Shards& shards) {
  Step step;
  step.ranks_ = ranks.size();
  if (ranks.size() == 1) {
    RETURN_IF_ERROR(step.AddPieces(ranks.front(), shards));
    return step;
  }
  for (const Share& share : ranks) {
    ASSIGN_OR_RETURN(const Step rank, Gather({&share, 1}, shards));
    RETURN_IF_ERROR(step.AddMerged(rank, shards));
  }
  return step;
}

Step::Target& Step::TargetFor(Table& table) {
  const auto [entry, is_new] = index_.emplace(&table, targets_.size());
  if (!is_new) return targets_[entry->second];
  Target& target = targets_.emplace_back(&table);
  target.slices.resize(table.slices().size());
  if (table.hashed()) target.keys = &keys_->For(table, KeyWrite::Kind::kPush);
  return target;
}

absl::Status Step::AddPieces(const Share& share, const Shards& shards) {
  std::vector<std::vector<const Gradients::Part*>> keyed;  // By target.
  int64_t ids = 0;
  size_t keys = 0;
  for (const auto& piece : share.pieces) {
    for (const Feature& feature : piece->features()) TargetFor(*feature.table);
    for (const Gradients::Part& part : piece->parts()) {
      ids += std::ssize(part.gradients.bags.slots);
      if (part.table->hashed()) {
        keyed.resize(targets_.size());
        keyed[index_.at(part.table)].push_back(&part);
        keys += part.gradients.bags.slots.size();
      } else {
        TargetFor(*part.table).slices[part.slice].push_back(part.gradients);
      }
    }
  }
  RETURN_IF_ERROR(CheckLimit("ids in the step", ids, kMaxIds));
  std::vector<absl::Status> statuses(keyed.size());
  shards.Share(keyed.size(), keys, [&](size_t i) {
    if (!keyed[i].empty())
      statuses[i] = targets_[i].table->About(Number(keyed[i], targets_[i], shards));
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

absl::Status Step::AddMerged(const Step& rank, const Shards& shards) {
  for (const Target& from : rank.targets_) {
    Target& to = TargetFor(*from.table);
    std::vector<uint32_t> renumbered;  // In the rank's order, which does not depend on the slices.
    if (from.keys != nullptr) {
      renumbered.resize(from.keys->keys().size());
      RETURN_IF_ERROR(
          to.table->About(to.keys->Number(from.keys->keys(), renumbered.data(), shards)));
    }
    for (size_t slice = 0; slice < from.slices.size(); ++slice) {
      if (from.slices[slice].empty()) continue;
      ASSIGN_OR_RETURN(merged_.emplace_back(), rank.Merge(from, slice, shards.host()));
      if (from.keys != nullptr) {
        for (uint32_t& number : merged_.back().slots) number = renumbered[number];
      }
      to.slices[slice].push_back(merged_.back().AsPart());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<kernels::cpu::MergedGradients> Step::Merge(const Target& target, size_t slice,
                                                          kernels::Device& host) const {
  const Table& table = *target.table;
  kernels::UpdateJob job{table.shape(), target.slices[slice], {}, Rule(table)};
  job.table.slots = table.layout().Slots(slice);
  if (target.keys != nullptr) job.keys = target.keys->keys();
  return kernels::cpu::MergeGradients(job, host);
}

kernels::StepRule Step::Rule(const Table& table, double scale) const {
  const double divisor = static_cast<double>(ranks_) / scale;
  return {.weight_decay = static_cast<float>(table.definition().optimizer().weight_decay()),
          .divisor = divisor <= FLT_MAX ? static_cast<float>(divisor) : INFINITY,
          .scale_by_frequency = ranks_ == 1 && table.definition().scale_grad_by_freq()};
}

absl::StatusOr<double> Step::Norm(double p, kernels::Device& host) const {
  double total = 0;
  for (const Target& target : targets_) {
    for (size_t slice = 0; slice < target.slices.size(); ++slice) {
      ASSIGN_OR_RETURN(const kernels::cpu::MergedGradients merged, Merge(target, slice, host));
      const std::span values(merged.AsPart().gradients, merged.slots.size() * target.table->dim());
      const auto add = [&](auto term) {
        total += std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), term);
      };
      if (p == 2) {
        add([](double value) { return value * value; });
      } else if (!std::isinf(p)) {
        add([p](double value) { return std::pow(std::abs(value), p); });
      } else {
        for (const double value : values) total = std::max(total, std::abs(value));
      }
    }
  }
  return std::isinf(p) ? total : std::pow(total, 1 / p);
}

}  // namespace embedserve::server
