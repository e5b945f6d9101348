#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/cell.h"
#include "server/cluster/housekeeping.h"
#include "server/cluster/membership.h"

namespace embedserve::server {

// What the keepers of one server share.
struct Site {
  Registry& registry;
  Peers& peers;
  const Membership& self;
  const EngineOptions engines;        // With the folder that has the cells' folders.
  std::atomic<bool> leaving = false;  // It is handing its cells over, to stop.
};

// Makes this server's part in one cell what etcd says: opens and removes its copy, leads or
// follows, takes over and hands over. It is the only writer of the cell's key from this server.
//
// All that is safe rests on two rules. Only the primary changes who the backups are, and it waits
// for every one that the key could name. Only a backup takes over, once its promise has run out.
class Keeper {
 public:
  Keeper(Site& site, int index) : site_(site), index_(index) {}
  ~Keeper() { Stop(); }

  // Opens the copy that is on the disk, if there is one.
  absl::Status Recover();
  // Has it look at the view, on a thread that it starts once there is something to do.
  void Notice();
  // Resigns for good.
  void Stop();

  // These two are thread-safe. Null if this server has no copy.
  CellHandle cell() const;
  std::string problem() const;

 private:
  // How long it waits to look again, when something is about to happen and otherwise.
  static constexpr absl::Duration kSoon = absl::Milliseconds(2);
  static constexpr absl::Duration kLater = absl::Milliseconds(100);

  // The revisions that a change to the cell's key depends on: its own; the plan's, so that no
  // server becomes a backup as it removes its copy; and that of the lease of the primary it names,
  // so that none is handed a cell as it leaves.
  using Basis = std::array<int64_t, 3>;

  // Such a change, which may or may not have been made.
  struct Intent {
    state::Cell record;
    Basis basis;
  };

  void Wake();
  void Run();
  // Each returns how soon it wants to be called again.
  absl::Duration Step(const ViewHandle& latest);
  absl::Duration Lead(const View& view, Cell& cell);
  absl::Duration Follow(const View& view, Cell& cell);

  void Aim(const View& view, Primary& primary, const std::vector<MemberId>& joining) const;
  state::Cell Revised(const View& view, const Primary::Health& health) const;
  std::optional<MemberId> Successor(const View& view, const Cell& cell,
                                    const Primary::Health& health) const;
  Basis BasisOf(const View& view, const state::Cell& record) const;
  void Intend(const View& view, state::Cell record);
  absl::Duration Pursue(const Intent& intent);
  void Claim(const View& view);
  void NoteProgress(const View& view, const Primary& primary);
  absl::Status CheckProgress(Cell& cell) const;
  absl::Status CheckShares(const Cell& cell) const;
  absl::Status Open();
  absl::Status Remove();
  void Report(const absl::Status& status);
  Path folder() const { return site_.engines.storage.folder / std::to_string(index_); }

  Site& site_;
  const int index_;
  std::optional<Intent> intent_;
  std::optional<absl::Duration> unserved_since_;
  uint64_t sampled_ = 0;  // The cell's position at the time below, and the one that etcd has.
  uint64_t noted_ = 0;
  absl::Duration sampled_at_;
  Housekeeping housekeeping_;

  mutable absl::Mutex mutex_;
  CellHandle cell_ ABSL_GUARDED_BY(mutex_);
  std::string problem_ ABSL_GUARDED_BY(mutex_);
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

// "primary", "backup" and so on, as in DescribeClusterResponse.
const char* RoleOf(const View& view, const Cell& cell, MemberId self);

}  // namespace embedserve::server
