#include "server/tables/reweigh.h"

#include "proto/status.h"
#include "server/tables/bags.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Reweigh>> Reweigh::Prepare(
    const v1::SetSamplingWeightsRequest& request, const Catalog& catalog) {
  auto reweigh = std::make_unique<Reweigh>();
  ASSIGN_OR_RETURN(reweigh->table_, catalog.Find(request.table()));
  const Table& table = *reweigh->table_;
  Arena arena;
  ASSIGN_OR_RETURN(const std::span<uint32_t> positions, table.Locate(request.ids(), "ids", arena));
  const auto weights = ParseFloats(request.weights(), "weights", arena, Sign::kNotNegative);
  RETURN_IF_ERROR(table.About(weights.status()));
  if (weights->size() != positions.size()) {
    return table.About(
        Invalid("there are ", weights->size(), " weights for ", positions.size(), " ids"));
  }
  reweigh->ComesFrom(request);
  reweigh->may_be_first_ = !table.weighted;
  KeepLast(positions);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] == kernels::kNone) continue;
    reweigh->positions_.push_back(positions[i]);
    reweigh->weights_.push_back((*weights)[i]);
  }
  return reweigh;
}

absl::Status Reweigh::Reserve(const Catalog& catalog, const Lanes& lanes) {
  RETURN_IF_ERROR(catalog.CheckLive(*table_));
  if (table_->weighted) return absl::OkStatus();
  ASSIGN_OR_RETURN(fresh_, table_->NewWeights(catalog.shards(), lanes));
  return absl::OkStatus();
}

void Reweigh::ForEachTouched(Touched touched) const {
  touched(*table_, Plane::kWeights, 0, positions_);
}

absl::Status Reweigh::Apply(Catalog& /*catalog*/, const Lanes& lanes) {
  if (fresh_) table_->progress.weights = fresh_;
  table_->weighted = true;
  const kernels::ReweighJob job{table_->progress.weights->tree, positions_, weights_.data()};
  lanes[table_->home_device()].Reweigh({&job, 1});
  RETURN_IF_ERROR(lanes.Wait());
  table_->progress.written = true;
  return absl::OkStatus();
}

}  // namespace embedserve::server
