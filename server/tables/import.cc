#include "server/tables/import.h"

#include <spdlog/spdlog.h>

#include "proto/status.h"
#include "server/tables/definition.h"
#include "server/tables/upsert.h"

namespace embedserve::server {

absl::Status Import::Begin(const v1::ImportTableRequest& request, const Catalog& catalog) {
  RETURN_IF_ERROR(catalog.available());
  const v1::Table& given = request.table();
  replace_ = request.replace();
  if (const absl::StatusOr<TableHandle> existing = catalog.Find(given.name()); existing.ok()) {
    definition_ = (*existing)->definition();
    if (given.rows() != definition_.rows() || given.dim() != definition_.dim()) {
      return (*existing)->About(absl::AlreadyExistsError(
          absl::StrCat("it is ", definition_.rows(), " x ", definition_.dim(),
                       ", but the import is ", given.rows(), " x ", given.dim())));
    }
  } else {
    ASSIGN_OR_RETURN(definition_, CompleteDefinition(given));
  }
  RETURN_IF_ERROR(CheckPlace(catalog));
  ASSIGN_OR_RETURN(lanes_, Lanes::Open(catalog.shards()));
  ASSIGN_OR_RETURN(table_, Table::Allocate(definition_, catalog.shards(), catalog.Load()));
  return table_->Initialize(lanes_);
}

absl::Status Import::Add(const v1::ImportTableRequest& request, const Catalog& catalog) {
  if (table_ == nullptr) RETURN_IF_ERROR(Begin(request, catalog));
  ASSIGN_OR_RETURN(const int64_t count, Upsert::Fill(table_, filled_, request.rows(), lanes_));
  filled_ += count;
  if (!request.commit() || filled_ == definition_.rows()) return absl::OkStatus();
  return table_->About(
      Invalid("it has ", definition_.rows(), " rows, but ", filled_, " were sent"));
}

absl::Status Import::CheckPlace(const Catalog& catalog) const {
  const absl::StatusOr<TableHandle> existing = catalog.Find(definition_.name());
  if (!existing.ok()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckSameDefinition((*existing)->definition(), definition_));
  const absl::ReaderMutexLock lock(&catalog.contents());
  if (replace_ || !(*existing)->progress.written) return absl::OkStatus();
  return (*existing)->About(absl::AlreadyExistsError(
      "it has been written to; ask to replace it, or choose another name"));
}

absl::Status AdoptTable::Reserve(const Catalog& catalog, const Lanes& /*lanes*/) {
  replaced_ = catalog.Find(table_->definition().name()).value_or(nullptr);
  return import_ == nullptr ? absl::OkStatus() : import_->CheckPlace(catalog);
}

absl::Status AdoptTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  catalog.Add(table_);
  spdlog::info("imported table {}", table_->definition().name());
  return absl::OkStatus();
}

}  // namespace embedserve::server
