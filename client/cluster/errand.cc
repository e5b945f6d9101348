#include "client/cluster/errand.h"

#include <algorithm>

#include "proto/status.h"

namespace embedserve {

absl::StatusOr<const v1::PlacedTable*> Errand::Find(absl::string_view name) {
  const auto& tables = map_.tables();
  const auto found = std::partition_point(tables.begin(), tables.end(), [name](const auto& table) {
    return absl::string_view(table.definition().name()) < name;
  });
  used_tables_ = true;
  if (found != tables.end() && found->definition().name() == name) return &*found;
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

bool Errand::Differs(const v1::ClusterMap& newer) const {
  const auto same = [](const v1::PlacedTable& a, const v1::PlacedTable& b) {
    return a.generation() == b.generation() && a.definition().name() == b.definition().name();
  };
  return newer.epoch() != map_.epoch() ||
         (used_tables_ && !std::equal(map_.tables().begin(), map_.tables().end(),
                                      newer.tables().begin(), newer.tables().end(), same));
}

}  // namespace embedserve
