#include "client/cluster/errand.h"

#include <algorithm>

#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve {
namespace {

const v1::PlacedTable* TableIn(const v1::ClusterMap& map, absl::string_view name) {
  const auto& tables = map.tables();
  const auto found = std::partition_point(tables.begin(), tables.end(), [name](const auto& table) {
    return absl::string_view(table.definition().name()) < name;
  });
  return found != tables.end() && found->definition().name() == name ? &*found : nullptr;
}

}  // namespace

absl::StatusOr<const v1::PlacedTable*> Errand::Find(absl::string_view name) {
  if (const v1::PlacedTable* table = TableIn(map_, name)) return found_.emplace_back(table);
  missed_table_ = true;
  return NoSuchTable(name);
}

absl::StatusOr<std::vector<const v1::PlacedTable*>> Errand::Parse(const v1::Batch& batch,
                                                                  Jagged& parsed) {
  std::vector<const v1::PlacedTable*> tables;
  const auto find = [&](absl::string_view name) -> absl::StatusOr<const v1::Table*> {
    ASSIGN_OR_RETURN(tables.emplace_back(), Find(name));
    return &tables.back()->definition();
  };
  RETURN_IF_ERROR(parsed.Parse(batch, find, arena, OnThisThread));
  for (const Jagged::Section& section : parsed.sections) {
    RETURN_IF_ERROR(CheckIds(*section.table, parsed.ids, parsed.Begin(section.first),
                             parsed.Begin(section.last), "ids"));
  }
  return tables;
}

absl::Status Errand::Deliver(std::span<Parcel> parcels) {
  return courier_.Deliver(map_, parcels, deadline_);
}

std::vector<int64_t> Errand::GenerationsIn(int cell) const {
  std::vector<int64_t> generations;
  for (const v1::PlacedTable* table : found_) {
    if (HasShareIn(*table, cell)) generations.push_back(table->generation());
  }
  return generations;
}

bool Errand::Differs(const v1::ClusterMap& newer) const {
  if (missed_table_) return newer.version() != map_.version();
  return newer.epoch() != map_.epoch() ||
         std::ranges::any_of(found_, [&](const v1::PlacedTable* table) {
           const v1::PlacedTable* now = TableIn(newer, table->definition().name());
           return now == nullptr || now->generation() != table->generation();
         });
}

}  // namespace embedserve
