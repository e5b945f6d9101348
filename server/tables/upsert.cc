#include "server/tables/upsert.h"

#include <algorithm>

#include "proto/status.h"
#include "server/tables/bags.h"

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
  auto upsert = std::make_unique<Upsert>();
  RETURN_IF_ERROR(ForEachUpsert(
      request, [&](const v1::UpsertRequest& each) { return upsert->Add(each, catalog); }));
  upsert->ComesFrom(request);
  return upsert;
}

absl::Status Upsert::Fill(const TableHandle& table, const Ids& ids, const v1::Tensor& rows,
                          int64_t unix_micros, const Catalog& catalog, const Lanes& lanes) {
  Upsert upsert;
  upsert.unix_micros = unix_micros;
  RETURN_IF_ERROR(upsert.AddRows(table, ids, rows, catalog.shards()));
  RETURN_IF_ERROR(upsert.keys_.Reserve(catalog, lanes));
  upsert.TakeTurn();
  RETURN_IF_ERROR(upsert.Resolve(catalog, lanes));
  return upsert.Write(lanes);
}

absl::Status Upsert::Add(const v1::UpsertRequest& request, const Catalog& catalog) {
  ASSIGN_OR_RETURN(const TableHandle table, catalog.Find(request.table()));
  ASSIGN_OR_RETURN(const Ids ids, table->ParseIds(request.ids(), "ids", arena_));
  return AddRows(table, ids, request.rows(), catalog.shards());
}

absl::Status Upsert::AddRows(const TableHandle& table, const Ids& ids, const v1::Tensor& rows,
                             const Shards& shards) {
  ASSIGN_OR_RETURN(
      const std::span<const float> values,
      ParseRows(table->definition(), rows, std::ssize(ids.positions), arena_, ThreadsOf(shards)));
  value_bytes_ += static_cast<int64_t>(values.size_bytes());
  KeyWrite* keys = table->hashed() ? &keys_.For(*table, KeyWrite::Kind::kUpsert) : nullptr;
  if (keys != nullptr) {
    RETURN_IF_ERROR(table->About(keys->Number(ids.keys, ids.positions.data(), shards)));
  }
  KeepLast(ids.positions);
  for (uint32_t slice = 0; slice < table->slices().size(); ++slice) {
    const auto slots =
        table->hashed() ? ids.positions : SlotsIn(slice, ids.positions, table->layout(), arena_);
    targets_.push_back({table, slice, slots, values.data(), keys});
  }
  return absl::OkStatus();
}

absl::Status Upsert::Reserve(const Catalog& catalog, const Lanes& lanes) {
  for (const Target& target : targets_) RETURN_IF_ERROR(catalog.CheckLive(*target.table));
  return keys_.Reserve(catalog, lanes);
}

absl::Status Upsert::Resolve(const Catalog& catalog, const Lanes& lanes) {
  RETURN_IF_ERROR(keys_.Resolve(catalog, lanes));
  for (Target& target : targets_) {
    if (target.keys == nullptr) continue;
    const uint32_t* by_number = target.keys->slots(target.slice);
    const std::span<uint32_t> slots = arena_.New<uint32_t>(target.slots.size());
    std::ranges::transform(target.slots, slots.begin(), [by_number](uint32_t number) {
      return number == kernels::kNone ? number : by_number[number];
    });
    target.slots = slots;
  }
  return absl::OkStatus();
}

void Upsert::ForEachTouched(Touched touched) const {
  keys_.ForEachTouched(touched);
  for (const Target& target : targets_) {
    touched(*target.table, Plane::kRows, target.slice, target.slots);
  }
}

absl::Status Upsert::Apply(Catalog& /*catalog*/, const Lanes& lanes) { return Write(lanes); }

absl::Status Upsert::Write(const Lanes& lanes) {
  RETURN_IF_ERROR(keys_.Apply(unix_micros, lanes));
  std::vector<std::vector<kernels::WriteJob>> jobs(lanes.size());
  for (auto& [table, slice, slots, rows, keys, count] : targets_) {
    jobs[table->slices()[slice].device].push_back({table->View(slice), slots, rows, &count});
  }
  for (int device = 0; device < lanes.size(); ++device) lanes[device].Write(jobs[device]);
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
