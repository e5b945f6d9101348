#include "server/tables/upsert.h"

#include <algorithm>

#include "proto/status.h"
#include "server/tables/bags.h"
#include "server/tables/limits.h"

namespace embedserve::server {
namespace {

// The slots of `slice`, and kNone for the positions that are elsewhere.
std::span<const uint32_t> SlotsIn(uint32_t slice, std::span<const uint32_t> positions,
                                  const Layout& layout, Arena& arena) {
  if (layout.slices() == 1) return positions;
  const std::span<uint32_t> slots = arena.New<uint32_t>(positions.size());
  std::ranges::transform(positions, slots.begin(), [&](uint32_t position) {
    const Layout::Place place = layout.PlaceOf(position);
    return position != kernels::kNone && place.slice == slice ? place.slot : kernels::kNone;
  });
  return slots;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Upsert>> Upsert::Prepare(const v1::UpsertRequest& request,
                                                        const Catalog& catalog) {
  auto upsert = std::make_unique<Upsert>();
  RETURN_IF_ERROR(upsert->Add(request, catalog));
  return upsert;
}

absl::StatusOr<std::unique_ptr<Upsert>> Upsert::Prepare(const v1::BatchUpsertRequest& request,
                                                        const Catalog& catalog) {
  RETURN_IF_ERROR(CheckLimit("requests", request.requests_size(), kMaxFeatures));
  auto upsert = std::make_unique<Upsert>();
  for (int i = 0; i < request.requests_size(); ++i) {
    RETURN_IF_ERROR(Prefixed(upsert->Add(request.requests(i), catalog), "requests[", i, "]: "));
  }
  return upsert;
}

absl::Status Upsert::Add(const v1::UpsertRequest& request, const Catalog& catalog) {
  ASSIGN_OR_RETURN(const TableHandle table, catalog.Find(request.table()));
  ASSIGN_OR_RETURN(const std::span<uint32_t> positions,
                   table->Locate(request.ids(), "ids", arena_));
  const auto rows = ParseFloats(request.rows(), "rows", arena_);
  RETURN_IF_ERROR(table->About(rows.status()));
  RETURN_IF_ERROR(table->About(CheckRows(request.rows(), "rows", std::ssize(*rows),
                                         std::ssize(positions) * table->dim(), table->dim())));
  KeepLast(positions);
  jobs_.resize(catalog.shards().device_count());
  for (uint32_t index = 0; index < table->slices().size(); ++index) {
    const Table::Slice& slice = table->slices()[index];
    targets_.push_back({table});
    jobs_[slice.device].push_back({slice.view, SlotsIn(index, positions, table->layout(), arena_),
                                   rows->data(), &targets_.back().saturated});
  }
  return absl::OkStatus();
}

absl::Status Upsert::Reserve(const Catalog& catalog, const Lanes& /*lanes*/) {
  for (const Target& target : targets_) RETURN_IF_ERROR(catalog.CheckLive(*target.table));
  return absl::OkStatus();
}

absl::Status Upsert::Apply(Catalog& /*catalog*/, const Lanes& lanes) {
  for (int device = 0; device < std::ssize(jobs_); ++device) lanes[device].Write(jobs_[device]);
  RETURN_IF_ERROR(lanes.Wait());
  for (const Target& target : targets_) {
    target.table->progress.saturated += target.saturated;
    result_.set_saturated(result_.saturated() + target.saturated);
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
