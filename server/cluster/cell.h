#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/batching/engine.h"
#include "server/cluster/hold.h"
#include "server/cluster/primary.h"
#include "server/cluster/replica.h"

namespace embedserve::server {

struct EngineOptions {
  Shards shards;
  BatcherOptions reads;
  StoreOptions storage;
};

// This server's copy of one cell. Thread-safe. Whoever calls its engine holds a handle to it until
// the call has returned and been answered.
class Cell final : private Replication {
 public:
  static absl::StatusOr<std::shared_ptr<Cell>> Open(int index, EngineOptions options);

  int index() const { return index_; }
  Engine& engine() const { return *engine_; }
  Replica& replica() { return *replica_; }
  Hold& hold() { return hold_; }
  // The ranks of the steps that it leads.
  Staging& ranks() { return ranks_; }

  // Null unless this server is the primary.
  std::shared_ptr<Primary> primary() const;
  // Makes it the primary, with feeds that `aim` sets up. It gives up if the tables are changing.
  bool TryLead(Peers& peers, int64_t term, const std::function<void()>& on_change,
               absl::FunctionRef<void(Primary&)> aim);
  void Resign();
  absl::Status Confirm() override;

  // Why it cannot take writes, if it cannot.
  absl::Status health() const;

  // For an operator: that, or why one of its copies is not being filled.
  std::string problem() const;

  // Why the latest restore has failed, if it has.
  absl::Status restore_failure() const;
  void set_restore_failure(absl::Status failure);

  // Whether a handover now would spoil a snapshot.
  bool IsSaving() const { return saving > 0 || hold_.held(); }

  std::atomic<int> saving = 0;  // Snapshots that are being written.

 private:
  Cell(int index, const EngineOptions& options);

  absl::Status Admit(const Mutation& mutation) override;
  void Logged(const Mutation& mutation, const Record& record, Mark after) override;
  void Rewritten(Mark after) override;

  const int index_;
  Hold hold_;
  Staging ranks_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<Primary> primary_ ABSL_GUARDED_BY(mutex_);
  absl::Status restore_failure_ ABSL_GUARDED_BY(mutex_);
  std::optional<Replica> replica_;
  std::unique_ptr<Engine> engine_;  // Last, as its threads use the rest.
};

// For a write that a server makes by itself.
v1::WriteId FreshWriteId(uint64_t epoch);

using CellHandle = std::shared_ptr<Cell>;

}  // namespace embedserve::server
