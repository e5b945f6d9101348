#include "server/tables/lifecycle.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "proto/status.h"
#include "server/tables/definition.h"
#include "server/tables/limits.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<CreateTable>> CreateTable::Prepare(
    const v1::CreateTableRequest& request, const Catalog& /*catalog*/) {
  auto create = std::make_unique<CreateTable>();
  ASSIGN_OR_RETURN(*create->completed_.mutable_table(), CompleteDefinition(request.table()));
  create->ComesFrom(create->completed_);
  return create;
}

absl::Status CreateTable::CheckDevices(const Catalog& catalog) const {
  return CheckGpuDemand(completed_.table(), catalog.shards());
}

absl::Status CreateTable::Reserve(const Catalog& catalog, const Lanes& lanes) {
  const v1::Table& definition = completed_.table();
  if (absl::StatusOr<TableHandle> existing = catalog.Find(definition.name()); existing.ok()) {
    table_ = *std::move(existing);
    return CheckSameDefinition(table_->definition(), definition);
  }
  RETURN_IF_ERROR(CheckRoomForTable(catalog.Names()->tables.size()));
  is_new_ = true;
  ASSIGN_OR_RETURN(table_, Table::Allocate(definition, catalog.shards(), catalog.Load()));
  return table_->Initialize(lanes);
}

absl::Status CreateTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  *result_.mutable_table() = table_->Describe(catalog.shards());
  if (!is_new_) return absl::OkStatus();
  catalog.Add(table_);
  spdlog::info("created table {}", table_->Summary(catalog.shards()));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<DropTable>> DropTable::Prepare(const v1::DropTableRequest& request,
                                                              const Catalog& /*catalog*/) {
  auto drop = std::make_unique<DropTable>();
  drop->name_ = request.table();
  drop->ComesFrom(request);
  return drop;
}

absl::Status DropTable::Reserve(const Catalog& catalog, const Lanes& /*lanes*/) {
  ASSIGN_OR_RETURN(table_, catalog.Find(name_));
  return absl::OkStatus();
}

absl::Status DropTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  catalog.Remove(*table_);
  spdlog::info("dropped table {}", name_);
  return absl::OkStatus();
}

}  // namespace embedserve::server
