#include "server/tables/upsert.h"

#include <algorithm>

#include "proto/status.h"
#include "server/tables/bags.h"
#include "server/tables/limits.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Upsert>> Upsert::Prepare(const v1::UpsertRequest& request,
                                                        const Catalog& catalog) {
  auto upsert = std::make_unique<Upsert>();
  RETURN_IF_ERROR(upsert->Add(request, catalog));
  upsert->ComesFrom(request);
  return upsert;
}

absl::StatusOr<std::unique_ptr<Upsert>> Upsert::Prepare(const v1::BatchUpsertRequest& request,
                                                        const Catalog& catalog) {
  RETURN_IF_ERROR(CheckLimit("requests", request.requests_size(), kMaxFeatures));
  auto upsert = std::make_unique<Upsert>();
  for (int i = 0; i < request.requests_size(); ++i) {
    if (request.requests(i).has_write_id()) {
      return Invalid("requests[", i, "] has a write_id: give it to the whole batch");
    }
    RETURN_IF_ERROR(Prefixed(upsert->Add(request.requests(i), catalog), "requests[", i, "]: "));
  }
  upsert->ComesFrom(request);
  return upsert;
}

absl::StatusOr<int64_t> Upsert::Fill(const TableHandle& table, int64_t first,
                                     const v1::Tensor& rows, const Lanes& lanes) {
  ASSIGN_OR_RETURN(const TensorView view, ViewTensor(rows, "rows"));
  const Layout& layout = table->layout();
  const int64_t count = view.size / table->dim();
  if (count > layout.rows() - first) {
    return table->About(Invalid("it has ", layout.rows(), " rows, but more were sent"));
  }
  Upsert upsert;
  const std::span<uint32_t> positions = upsert.arena_.New<uint32_t>(count);
  for (int64_t i = 0; i < count; ++i) positions[i] = layout.PositionOf(first + i);
  RETURN_IF_ERROR(Prefixed(upsert.AddRows(table, positions, rows), "from row ", first, " on: "));
  RETURN_IF_ERROR(upsert.Write(lanes));
  return count;
}

absl::Status Upsert::Add(const v1::UpsertRequest& request, const Catalog& catalog) {
  ASSIGN_OR_RETURN(const TableHandle table, catalog.Find(request.table()));
  ASSIGN_OR_RETURN(const std::span<uint32_t> positions,
                   table->Locate(request.ids(), "ids", arena_));
  KeepLast(positions);
  return AddRows(table, positions, request.rows());
}

absl::Status Upsert::AddRows(const TableHandle& table, std::span<const uint32_t> positions,
                             const v1::Tensor& rows) {
  const auto values = ParseFloats(rows, "rows", arena_);
  RETURN_IF_ERROR(table->About(values.status()));
  RETURN_IF_ERROR(table->About(CheckRows(rows, "rows", std::ssize(*values),
                                         std::ssize(positions) * table->dim(), table->dim())));
  value_bytes_ += static_cast<int64_t>(values->size_bytes());
  for (uint32_t index = 0; index < table->slices().size(); ++index) {
    const Table::Slice& slice = table->slices()[index];
    targets_.push_back({table, index, SlotsIn(index, positions, table->layout(), arena_)});
    jobs_.resize(std::max<size_t>(jobs_.size(), slice.device + 1));
    jobs_[slice.device].push_back(
        {slice.view, targets_.back().slots, values->data(), &targets_.back().saturated});
  }
  return absl::OkStatus();
}

void Upsert::ForEachTouched(Touched touched) const {
  for (const Target& target : targets_) {
    touched(*target.table, Plane::kRows, target.slice, target.slots);
  }
}

absl::Status Upsert::Reserve(const Catalog& catalog, const Lanes& /*lanes*/) {
  for (const Target& target : targets_) RETURN_IF_ERROR(catalog.CheckLive(*target.table));
  return absl::OkStatus();
}

absl::Status Upsert::Apply(Catalog& /*catalog*/, const Lanes& lanes) { return Write(lanes); }

absl::Status Upsert::Write(const Lanes& lanes) {
  for (int device = 0; device < std::ssize(jobs_); ++device) lanes[device].Write(jobs_[device]);
  RETURN_IF_ERROR(lanes.Wait());
  for (const Target& target : targets_) {
    target.table->progress.written = true;
    target.table->progress.saturated += target.saturated;
    saturated += target.saturated;
  }
  return absl::OkStatus();
}

v1::UpsertResponse Upsert::result() const {
  v1::UpsertResponse response;
  response.set_saturated(saturated);
  return response;
}

}  // namespace embedserve::server
