#include "server/tables/reweigh.h"

#include <algorithm>
#include <utility>

#include "proto/status.h"
#include "server/tables/bags.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Reweigh>> Reweigh::Prepare(
    const v1::SetSamplingWeightsRequest& request, const Catalog& catalog) {
  auto reweigh = std::make_unique<Reweigh>();
  ASSIGN_OR_RETURN(reweigh->table_, catalog.Find(request.table()));
  const Table& table = *reweigh->table_;
  ASSIGN_OR_RETURN(reweigh->ids_, table.ParseIds(request.ids(), "ids", reweigh->arena_));
  ASSIGN_OR_RETURN(reweigh->given_,
                   ParseSamplingWeights(table.definition(), request.weights(),
                                        std::ssize(reweigh->ids_.positions), reweigh->arena_,
                                        ThreadsOf(catalog.shards())));
  reweigh->skip_missing_ = request.skip_missing();
  reweigh->ComesFrom(request);
  if (!table.hashed()) RETURN_IF_ERROR(reweigh->Locate());
  return reweigh;
}

absl::Status Reweigh::Locate() {
  table_->Resolve(ids_);
  const auto [positions, keys] = ids_;
  const int64_t missing = std::ranges::find(positions, kernels::kNone) - positions.begin();
  if (missing < std::ssize(positions) && !skip_missing_) {
    return table_->Missing("ids", missing, keys[missing]);
  }
  KeepLast(positions);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] == kernels::kNone) continue;
    positions_.push_back(positions[i]);
    weights_.push_back(given_[i]);
  }
  return absl::OkStatus();
}

absl::Status Reweigh::Reserve(const Catalog& catalog, const Lanes& lanes) {
  RETURN_IF_ERROR(catalog.CheckLive(*table_));
  if (table_->hashed()) RETURN_IF_ERROR(Locate());
  if (table_->weighted) return absl::OkStatus();
  absl::StatusOr<SamplingWeights> fresh = table_->NewWeights(catalog.shards(), lanes);
  RETURN_IF_ERROR(table_->About(fresh.status()));
  fresh_ = *std::move(fresh);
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
