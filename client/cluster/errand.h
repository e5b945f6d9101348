#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster/courier.h"
#include "proto/jagged.h"

namespace embedserve {

// One attempt at a call, planned with one map.
class Errand {
 public:
  // All three must outlive it.
  Errand(Courier& courier, const v1::ClusterMap& map, Deadline& deadline)
      : courier_(courier), map_(map), deadline_(deadline) {}

  const v1::ClusterMap& map() const { return map_; }

  absl::StatusOr<const v1::PlacedTable*> Find(absl::string_view name);
  // Checks `batch` and its ids, and returns each feature's table.
  absl::StatusOr<std::vector<const v1::PlacedTable*>> Parse(const v1::Batch& batch, Jagged& parsed);

  absl::Status Deliver(std::span<Parcel> parcels);

  // Of the tables that it has found, those with a share in `cell`.
  std::vector<int64_t> GenerationsIn(int cell) const;
  // Whether it could end otherwise with `newer`.
  bool Differs(const v1::ClusterMap& newer) const;
  // Whether the map lacks a table that it names.
  bool missed_table() const { return missed_table_; }

  Arena arena;

 private:
  Courier& courier_;
  const v1::ClusterMap& map_;
  Deadline& deadline_;
  std::vector<const v1::PlacedTable*> found_;
  bool missed_table_ = false;
};

}  // namespace embedserve
