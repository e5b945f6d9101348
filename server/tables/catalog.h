#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/tables/shards.h"
#include "server/tables/table.h"

namespace embedserve::server {

// The tables of a server, by name. Thread-safe. Only mutations add and remove them.
class Catalog {
 public:
  explicit Catalog(Shards shards) : shards_(std::move(shards)) {}

  const Shards& shards() const { return shards_; }

  absl::StatusOr<TableHandle> Find(absl::string_view name) const;
  // Fails if `table` has been dropped or replaced since it was found.
  absl::Status CheckLive(const Table& table) const;
  // In order of name.
  std::vector<TableHandle> List() const;
  // The bytes of tables on each shard.
  std::vector<int64_t> Load() const;
  int64_t Bytes() const;
  v1::TableInfo Describe(const Table& table) const;

  void Add(TableHandle table);
  void Remove(const Table& table);
  // Swaps all the tables for these.
  void Replace(std::span<const TableHandle> tables);
  // Drops all the tables, and has Find say UNAVAILABLE with `reason` until the next Replace.
  void Suspend(std::string reason);

  // Guards the rows and progress of every table, so that a read sees a write wholly or not at all.
  absl::Mutex& contents() const { return contents_; }
  // Among readers, guards the sampling weights, which a draw may mask for a moment.
  absl::Mutex& masks() const { return masks_; }

 private:
  using Tables = absl::flat_hash_map<std::string, TableHandle>;

  void Swap(Tables tables, std::string suspended);

  const Shards shards_;
  mutable absl::Mutex contents_;
  mutable absl::Mutex masks_ ABSL_ACQUIRED_AFTER(contents_);
  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(contents_);
  Tables tables_ ABSL_GUARDED_BY(mutex_);
  std::string suspended_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
