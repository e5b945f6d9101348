#include "server/tables/import.h"

#include <spdlog/spdlog.h>

#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/tables/definition.h"
#include "server/tables/limits.h"
#include "server/tables/upsert.h"

namespace embedserve::server {

absl::StatusOr<v1::Table> Import::Define(const v1::ImportTableRequest& first,
                                         const v1::Table* existing) {
  RETURN_IF_ERROR(CheckWhole(first.table()));
  if (existing == nullptr) return CompleteDefinition(first.table());
  RETURN_IF_ERROR(CheckSameShape(*existing, first.table()));
  return *existing;
}

absl::StatusOr<int64_t> Import::CountRows(const v1::ImportTableRequest& request,
                                          const v1::Table& definition, int64_t filled) {
  const std::string about = absl::StrCat("table ", Quoted(definition.name()), ": ");
  if (!definition.has_rows()) {
    if (request.has_rows() && !request.has_ids()) {
      return Invalid(about, "it is hashed, so its rows need ids");
    }
    const absl::StatusOr<TensorView> ids = ViewTensor(request.ids(), "ids");
    RETURN_IF_ERROR(Prefixed(ids.status(), about));
    if (!definition.has_max_rows() || filled + ids->size <= definition.max_rows()) return ids->size;
    return Exhausted(about, "max_rows is ", definition.max_rows(), ", but more were sent");
  }
  if (request.has_ids()) return Invalid(about, "it is indexed, so its rows have no ids");
  ASSIGN_OR_RETURN(const TensorView view, ViewTensor(request.rows(), "rows"));
  const int64_t sent = filled + view.size / definition.dim();
  if (sent > definition.rows()) {
    return Invalid(about, "it has ", definition.rows(), " rows, but more were sent");
  }
  if (request.commit() && sent < definition.rows() && view.size % definition.dim() == 0) {
    return Invalid(about, "it has ", definition.rows(), " rows, but ", sent, " were sent");
  }
  return sent - filled;
}

absl::Status Import::Written(const v1::Table& existing) {
  return absl::AlreadyExistsError(
      absl::StrCat("table ", Quoted(existing.name()),
                   ": it has been written to; ask to replace it, or choose another name"));
}

absl::Status Import::Unfinished() {
  return Invalid("the stream ended with no commit; nothing changed");
}

absl::Status Import::Begin(const v1::ImportTableRequest& request, const Catalog& catalog) {
  RETURN_IF_ERROR(catalog.available());
  replace_ = request.replace();
  const TableHandle existing = catalog.Find(request.table().name()).value_or(nullptr);
  ASSIGN_OR_RETURN(definition_, Define(request, existing ? &existing->definition() : nullptr));
  RETURN_IF_ERROR(CheckGpuDemand(definition_, catalog.shards()));
  RETURN_IF_ERROR(CheckPlace(catalog));
  ASSIGN_OR_RETURN(lanes_, Lanes::Open(catalog.shards()));
  ASSIGN_OR_RETURN(table_, Table::Allocate(definition_, catalog.shards(), catalog.Load()));
  return table_->Initialize(lanes_, FirstValue::kZeros);
}

Ids Import::NextIds(int64_t count, Arena& arena) const {
  const std::span<uint32_t> positions = arena.New<uint32_t>(count);
  for (int64_t i = 0; i < count; ++i) positions[i] = table_->layout().PositionOf(filled_ + i);
  return Ids{positions};
}

// An import keeps every row that it is sent, so it neither overwrites nor evicts.
absl::StatusOr<Ids> Import::NewKeys(const v1::ImportTableRequest& request, Arena& arena) const {
  ASSIGN_OR_RETURN(const Ids ids, table_->ParseIds(request.ids(), "ids", arena));
  table_->Resolve(ids);
  absl::flat_hash_set<int64_t> seen(ids.keys.size());
  for (size_t i = 0; i < ids.keys.size(); ++i) {
    if (ids.positions[i] == kernels::kNone && seen.insert(ids.keys[i]).second) continue;
    return table_->About(Invalid("key ", ids.keys[i], " comes again in row ", filled_ + i));
  }
  return ids;
}

absl::Status Import::Add(const v1::ImportTableRequest& request, const Catalog& catalog) {
  if (table_ == nullptr) RETURN_IF_ERROR(Begin(request, catalog));
  ASSIGN_OR_RETURN(const int64_t count, CountRows(request, definition_, filled_));
  Arena arena;
  ASSIGN_OR_RETURN(const Ids ids,
                   table_->hashed() ? NewKeys(request, arena) : NextIds(count, arena));
  const int64_t now = absl::ToUnixMicros(absl::Now());
  RETURN_IF_ERROR(Prefixed(Upsert::Fill(table_, ids, request.rows(), now, catalog, lanes_),
                           "from row ", filled_, " on: "));
  filled_ += count;
  return absl::OkStatus();
}

absl::Status Import::CheckPlace(const Catalog& catalog) const {
  const absl::StatusOr<TableHandle> existing = catalog.Find(definition_.name());
  if (!existing.ok()) return CheckRoomForTable(catalog.Names()->tables.size());
  RETURN_IF_ERROR(CheckSameDefinition((*existing)->definition(), definition_));
  const absl::ReaderMutexLock lock(&catalog.contents());
  if (replace_ || !(*existing)->progress.written) return absl::OkStatus();
  return Written(definition_);
}

absl::Status AdoptTable::Reserve(const Catalog& catalog, const Lanes& /*lanes*/) {
  replaced_ = catalog.Find(table_->definition().name()).value_or(nullptr);
  return import_ == nullptr ? absl::OkStatus() : import_->CheckPlace(catalog);
}

absl::Status AdoptTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  catalog.Add(table_);
  spdlog::info("imported table {}", table_->Summary(catalog.shards()));
  return absl::OkStatus();
}

}  // namespace embedserve::server
