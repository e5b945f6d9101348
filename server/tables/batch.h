// A jagged batch, with its ids turned into positions in the server's tables.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/jagged.h"
#include "server/tables/bags.h"
#include "server/tables/catalog.h"

namespace embedserve::server {

struct Feature {
  TableHandle table;
  kernels::Pooling pooling;
  Bags bags;  // Of `ids.positions`, padding included.
  Ids ids;

  bool pooled() const { return pooling != kernels::Pooling::kNone; }
  // Reply rows for one bag, and for all.
  int64_t RowsOf(size_t bag) const { return pooled() ? 1 : bags.Begin(bag + 1) - bags.Begin(bag); }
  int64_t Rows() const { return static_cast<int64_t>(pooled() ? bags.size() : bags.slots.size()); }
  // One bag for each reply row.
  Bags ByRow() const { return pooled() ? bags : Bags{bags.slots}; }
};

// Points into the message and the arena.
struct Batch : Jagged {
  static absl::StatusOr<Batch> Parse(const v1::Batch& batch, const Catalog& catalog, Arena& arena);

  std::vector<Feature> features;  // For each section.
};

}  // namespace embedserve::server
