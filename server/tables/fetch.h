#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "proto/arena.h"
#include "server/tables/bags.h"
#include "server/tables/hashed/stand_ins.h"
#include "server/tables/read.h"
#include "server/tables/table.h"

namespace embedserve::server {

// Gets one output row for each bag of positions, from however many shards hold the table.
// The table and the arena must outlive it. For a hashed table it is made and used in one hold of
// Catalog::contents().
class Fetch {
 public:
  enum class Source : uint8_t {
    kServed,  // Rows, under the table's rules for padding.
    kStored,  // Rows as they are.
    kState,   // Optimizer state.
  };

  Fetch(const Table& table, Source source, kernels::Pooling pooling, Bags positions, Arena& arena);

  int64_t values() const { return static_cast<int64_t>(positions_.size()) * width_; }
  // For the shards' partial results.
  int64_t scratch_bytes() const;

  // Adds the jobs. Once the round has run, Finish completes the output.
  absl::Status Start(std::byte* out, kernels::Dtype dtype, const Round& round,
                     const StandIns* stand_ins = nullptr);
  // The same, into an array of its own.
  absl::StatusOr<Array> StartArray(kernels::Dtype dtype, const Round& round);
  void Finish() const;

 private:
  kernels::TableView View(size_t slice) const;

  const Table* table_;
  Source source_;
  kernels::Pooling pooling_;
  int width_;
  Bags positions_;
  std::span<const Bags> slices_;   // Every bag, for each slice.
  std::span<const Bags> present_;  // If there are several slices: the bags that each has ids in.

  std::byte* out_ = nullptr;
  kernels::Dtype dtype_ = kernels::Dtype::kFloat32;
  kernels::Memory partials_;
};

}  // namespace embedserve::server
