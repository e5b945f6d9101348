#include "server/tables/push.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "proto/status.h"
#include "server/tables/limits.h"
#include "server/tables/optimizer.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Push>> Push::Prepare(Pieces pieces,
                                                    std::optional<double> learning_rate) {
  if (learning_rate) RETURN_IF_ERROR(CheckNotNegative("learning_rate", *learning_rate));
  auto push = std::make_unique<Push>();
  absl::flat_hash_map<const Table*, size_t> index;
  int64_t ids = 0;
  for (const auto& piece : pieces) {
    for (const Feature& feature : piece->features()) {
      Table* table = feature.table.get();
      if (!index.emplace(table, index.size()).second) continue;
      push->targets_.push_back({table, std::vector<SliceWork>(table->slices().size())});
    }
    for (const Gradients::Part& part : piece->parts()) {
      push->targets_[index[part.table]].slices[part.slice].parts.push_back(part.gradients);
      ids += std::ssize(part.gradients.bags.slots);
    }
  }
  RETURN_IF_ERROR(CheckLimit("ids in the step", ids, kMaxIds));
  push->pieces_ = std::move(pieces);
  push->learning_rate_ = learning_rate;
  return push;
}

int64_t Push::bytes() const {
  int64_t bytes = 0;
  for (const auto& piece : pieces_) bytes += piece->bytes();
  return bytes;
}

absl::Status Push::Reserve(const Catalog& catalog, const Lanes& lanes) {
  jobs_.resize(lanes.size());
  for (Target& target : targets_) {
    const Table& table = *target.table;
    RETURN_IF_ERROR(catalog.CheckLive(table));
    const v1::Optimizer& optimizer = table.definition().optimizer();
    const int64_t step = table.progress.step + 1;
    const kernels::Optimizer row_math = OptimizerAt(optimizer, step, learning_rate_);
    const kernels::StepRule rule{.step = static_cast<uint64_t>(step),
                                 .weight_decay = static_cast<float>(optimizer.weight_decay()),
                                 .scale_by_frequency = table.definition().scale_grad_by_freq()};
    for (size_t i = 0; i < target.slices.size(); ++i) {
      SliceWork& work = target.slices[i];
      if (work.parts.empty()) continue;
      const Table::Slice& slice = table.slices()[i];
      jobs_[slice.device].push_back({slice.view, work.parts, row_math, rule, &work.saturated});
    }
  }
  for (int device = 0; device < lanes.size(); ++device) lanes[device].StageUpdate(jobs_[device]);
  return lanes.Wait();
}

absl::Status Push::Apply(Catalog& /*catalog*/, const Lanes& lanes) {
  for (int device = 0; device < lanes.size(); ++device) lanes[device].ApplyUpdate();
  RETURN_IF_ERROR(lanes.Wait());
  for (const Target& target : targets_) {
    ++target.table->progress.step;
    for (const SliceWork& work : target.slices) {
      target.table->progress.saturated += work.saturated;
      result_.set_saturated(result_.saturated() + work.saturated);
    }
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
