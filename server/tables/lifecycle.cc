#include "server/tables/lifecycle.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "absl/strings/str_join.h"
#include "proto/status.h"
#include "server/tables/definition.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<CreateTable>> CreateTable::Prepare(
    const v1::CreateTableRequest& request, const Catalog& /*catalog*/) {
  auto create = std::make_unique<CreateTable>();
  ASSIGN_OR_RETURN(create->definition_, CompleteDefinition(request.table()));
  return create;
}

absl::Status CreateTable::Reserve(const Catalog& catalog, const Lanes& lanes) {
  if (absl::StatusOr<TableHandle> existing = catalog.Find(definition_.name()); existing.ok()) {
    table_ = *std::move(existing);
    return CheckSameDefinition(table_->definition(), definition_);
  }
  is_new_ = true;
  ASSIGN_OR_RETURN(table_, Table::Allocate(definition_, catalog.shards(), catalog.Load()));
  return table_->Initialize(lanes);
}

absl::Status CreateTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  *result_.mutable_table() = table_->Describe(catalog.shards());
  if (!is_new_) return absl::OkStatus();
  catalog.Add(table_);
  const auto device = [](std::string* out, const auto& shard) { out->append(shard.device()); };
  spdlog::info("created table {}: {} x {} {} on {}", definition_.name(), definition_.rows(),
               definition_.dim(), DtypeName(definition_.dtype()),
               absl::StrJoin(result_.table().shards(), ",", device));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<DropTable>> DropTable::Prepare(const v1::DropTableRequest& request,
                                                              const Catalog& /*catalog*/) {
  auto drop = std::make_unique<DropTable>();
  drop->name_ = request.table();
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
