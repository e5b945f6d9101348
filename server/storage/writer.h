#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/storage/ledger.h"
#include "server/storage/log.h"
#include "server/storage/replication.h"
#include "server/storage/snapshot_writer.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// When a write is acknowledged: once it is on disk; once the system has it; at once.
enum class Durability : uint8_t { kFsync, kProcess, kSnapshot };

bool AbslParseFlag(absl::string_view text, Durability* durability, std::string* error);
std::string AbslUnparseFlag(Durability durability);

// The one way in which tables change, whether serving or recovering. Thread-safe.
//
// A group of writes is ordered (checked against the ledger, reserved, logged), synced once, and
// then applied. The next group can be ordered and synced while this one is applied.
class Writer {
 public:
  Writer(Catalog& catalog, Ledger& ledger);

  // Ends recovery, during which writes are neither logged nor checked against the ledger.
  // `replication` may be null.
  void Start(Log& log, Durability durability, Mark mark, Replication* replication);

  // Sets each mutation's status.
  void Run(std::span<Mutation* const> mutations, std::span<absl::Status> statuses);
  absl::Status Run(Mutation& mutation);
  // For a write that another store has accepted and logged as `payload`. It does not sync.
  absl::Status Follow(Mutation& mutation, std::span<const std::byte> payload);

  // Runs `work` between two writes, when all that has been logged has been applied.
  absl::Status Pause(absl::FunctionRef<absl::Status()> work);
  // Runs `work` unless a write is being logged or confirmed, and returns whether it did.
  bool TryBetweenRecords(absl::FunctionRef<void()> work);
  // Within either: the end of the log. Rewrite moves it, when the tables have been replaced.
  Mark mark() const { return mark_; }
  void Rewrite(Mark mark);
  // Within Pause: `snapshot`, or nobody if it is null, is to hear of each write before it is
  // applied.
  void Watch(SnapshotWriter* snapshot) { snapshot_ = snapshot; }

  // The end of the log, from outside.
  Mark End();

  // What replaying every write so far would cost, in bytes of log. A small write counts for more.
  int64_t cost() const { return cost_; }

 private:
  struct Write {
    Mutation* mutation;
    absl::Status* status;
    int64_t cost;
    absl::StatusOr<Record> record = Record();
    std::shared_ptr<const Lanes> lanes;
    const v1::WriteId* repeated = nullptr;  // The id under which it has been applied before.
    bool followed = false;
  };

  // Runs the first writes, as many as can share a sync, and returns the others.
  std::span<Write> RunGroup(std::span<Write> writes);
  absl::Status Admit(Write& write) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ordering_);
  absl::Status Order(Write& write) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ordering_);
  absl::Status Apply(const Write& write) ABSL_EXCLUSIVE_LOCKS_REQUIRED(applying_);
  absl::Status Resolve(const Write& write) ABSL_EXCLUSIVE_LOCKS_REQUIRED(applying_);

  Catalog& catalog_;
  Ledger& ledger_;
  LanePool lanes_;
  kernels::MemoryPool records_;
  Log* log_ = nullptr;
  Durability durability_ = Durability::kSnapshot;
  Replication* replication_ = nullptr;
  std::atomic<int64_t> cost_ = 0;

  absl::Mutex ordering_;
  absl::Mutex applying_ ABSL_ACQUIRED_AFTER(ordering_);
  Mark mark_;                                   // Guarded by ordering_.
  SnapshotWriter* snapshot_ = nullptr;          // Guarded by applying_.
  Lanes resolving_ ABSL_GUARDED_BY(applying_);  // A write's own lanes may hold a staged update.
};

}  // namespace embedserve::server
