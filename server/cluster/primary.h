#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/batching/engine.h"
#include "server/cluster/feed.h"

namespace embedserve::server {

// One term of a server as a cell's primary: its feeds, and whether it may still answer.
// Thread-safe, but only the cell's keeper may call the second group.
class Primary {
 public:
  struct Health {
    std::vector<MemberId> sound;    // The copies that have not been found wanting.
    std::vector<MemberId> live;     // Those of them that are in step.
    std::vector<MemberId> current;  // Those that writes wait for, and that have every earlier one.
  };

  // Between two records of the engine's log.
  Primary(Engine& engine, Peers& peers, int cell, int64_t term, std::function<void()> on_change);

  // OK if nobody else can have become the primary by now. Asked after a read, it shows that the
  // read was not stale.
  absl::Status Check() const;
  // As in Replication.
  absl::Status Admit() const;
  void Logged(const Record& record, Mark after);
  absl::Status Confirm();
  void Rewritten(Mark after);
  // Gives a new snapshot to every backup.
  absl::Status ShareSnapshots();
  // Why a copy is not being filled, if one is not.
  std::string problem() const;

  int64_t term() const { return source_.term; }
  // `backups` are those that may take over, as far as can be known. They are among `targets`.
  void Aim(std::span<const Feed::Target> targets, std::span<const MemberId> backups);
  Health health() const;
  // The position of the last write that may have been acknowledged.
  uint64_t confirmed() const;
  // Refuses writes, or lets them in again.
  void SetClosed(bool closed);
  // Ends the term, and waits for the feeds.
  void End();

 private:
  mutable FeedSource source_;  // Its mutex guards the rest.
  bool closed_ = false;
  bool ended_ = false;
  std::vector<std::shared_ptr<Feed>> feeds_;
  std::vector<std::shared_ptr<Feed>> stopping_;
};

// The answer of a server that is not, or may no longer be, the cell's primary.
absl::Status NotPrimary(int cell);

}  // namespace embedserve::server
