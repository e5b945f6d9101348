#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "embedserve/v1/service.pb.h"
#include "format.pb.h"

namespace embedserve::server {

// ABORTED if the write is from another epoch than this.
absl::Status CheckEpoch(const v1::WriteId& id, uint64_t epoch);

// Which writes have been applied, in bounded memory. Thread-safe.
//
// It holds the latest writes exactly. For a client whose writes have dropped out of those, it holds
// a floor below which it cannot judge; and when floors drop out too, it remembers that they have.
class Ledger {
 public:
  explicit Ledger(size_t max_writes = 1 << 17, size_t max_floors = 1 << 16)
      : max_writes_(max_writes), max_floors_(max_floors) {}

  // The write's `saturated` if it has been applied, nothing if it has not, or why it is refused.
  absl::StatusOr<std::optional<int64_t>> Recall(const v1::WriteId& id) const;
  // Adds the write, or changes its `saturated`.
  void Note(const v1::WriteId& id, int64_t saturated);

  uint64_t epoch() const;
  void set_epoch(uint64_t epoch);

  format::Ledger Save() const;
  absl::Status Load(const format::Ledger& saved);

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // Client and sequence.

  struct Contents {
    absl::flat_hash_map<Key, int64_t> writes;
    std::deque<Key> write_order;
    absl::flat_hash_map<uint64_t, uint64_t> floors;
    std::deque<uint64_t> floor_order;
    bool forgot_clients = false;
    uint64_t epoch = 0;
  };

  void Add(Key key, int64_t saturated) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RaiseFloor(Key key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_writes_;
  const size_t max_floors_;
  mutable absl::Mutex mutex_;
  Contents held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
