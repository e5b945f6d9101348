// What storage offers to a cluster, which keeps copies of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "format.pb.h"
#include "server/storage/framing.h"
#include "server/storage/segment.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// A point in the history of a store. Two stores with the same mark hold the same tables.
struct Mark {
  static Mark Of(const format::Mark& saved) { return {saved.position(), saved.lineage()}; }

  format::Mark Saved() const {
    format::Mark saved;
    saved.set_position(position);
    saved.set_lineage(lineage);
    return saved;
  }

  // The time and the write's id, which comes last, tell a record from any other in its place.
  Mark After(std::span<const std::byte> payload, int64_t unix_micros) const {
    const auto end = payload.last(std::min<size_t>(payload.size(), 256));
    return {position + 1, Checksum(end, Checksum(BytesOf(unix_micros), lineage) + payload.size())};
  }

  bool operator==(const Mark&) const = default;

  uint64_t position = 0;  // How many writes and restores there have been.
  uint64_t lineage = 0;   // A hash of them all.
};

// Hears of a store's writes, one at a time and in order.
class Replication {
 public:
  virtual ~Replication() = default;

  // Whether a write that has come from a caller may be logged.
  virtual absl::Status Admit(const Mutation& mutation) = 0;
  // It has been logged, or one from another store's log has.
  virtual void Logged(const Mutation& mutation, const Record& record, Mark after) = 0;
  // Comes before admitted writes are applied, and waits for the copies to have them. After a
  // failure they are applied all the same, since the log has them, but are not acknowledged.
  virtual absl::Status Confirm() = 0;
  // All the tables have been replaced.
  virtual void Rewritten(Mark after) = 0;
};

}  // namespace embedserve::server
