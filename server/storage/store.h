#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embedserve/v1/service.pb.h"
#include "server/storage/backlog.h"
#include "server/storage/file_system.h"
#include "server/storage/ledger.h"
#include "server/storage/log.h"
#include "server/storage/snapshot_reader.h"
#include "server/storage/writer.h"
#include "server/tables/import.h"

namespace embedserve::server {

// A folder has this file if it has a store.
inline constexpr const char* kRootFile = "root";

struct StoreOptions {
  FileSystem* files = &PosixFileSystem();
  Path folder;
  Durability durability = Durability::kFsync;
  // A checkpoint is due when the log is larger than this and than the tables.
  int64_t checkpoint_bytes = int64_t{1} << 30;
  // With no log, one is due this long after the last if anything has changed.
  absl::Duration checkpoint_interval = absl::Minutes(5);
  // Called when a restore has dropped the old tables, so that whatever holds them can let go.
  std::function<void()> on_restore = [] {};
  // If given, it must outlive the store.
  Replication* replication = nullptr;
};

// The epoch after `epoch`. It is from the clock, so that other data directories have others.
uint64_t NextEpoch(uint64_t epoch);

// The data directory, which keeps a catalog's tables across restarts: a root file that names a
// checkpoint and the log that follows it, and the named snapshots.
class Store {
 public:
  // Locks the directory, and fills the empty `catalog` from it.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const StoreOptions& options, Catalog& catalog);

  // These are thread-safe.
  Writer& writer() { return writer_; }
  // As Ledger::Recall, for a write that is not under way.
  absl::StatusOr<std::optional<int64_t>> Recall(const v1::WriteId& id) const;
  absl::StatusOr<v1::ListSnapshotsResponse> ListSnapshots() const;
  // Adds its part.
  void Describe(v1::GetStatusResponse& status) const;
  bool CheckpointIsDue(absl::Time now) const;
  uint64_t epoch() const { return ledger_.epoch(); }
  absl::Status health() const { return log_->health(); }
  absl::StatusOr<SnapshotReader> OpenSnapshot(const std::string& name) const;
  absl::Status SyncLog() { return log_->Sync(); }
  // Snapshots and checkpoints give up at this time.
  void SetDeadline(absl::Time deadline) { deadline_ = absl::ToUnixMicros(deadline); }

  // These take long, and are for one thread at a time. Reads and writes go on meanwhile.
  absl::Status Checkpoint();
  absl::StatusOr<v1::CreateSnapshotResponse> CreateSnapshot(
      const v1::CreateSnapshotRequest& request) {
    return CreateSnapshotIf(request, absl::OkStatus);
  }
  // `at_cut` is asked at the moment that is saved, while no write is under way.
  absl::StatusOr<v1::CreateSnapshotResponse> CreateSnapshotIf(
      const v1::CreateSnapshotRequest& request, const std::function<absl::Status()>& at_cut);
  absl::StatusOr<v1::RestoreSnapshotResponse> Restore(const v1::RestoreSnapshotRequest& request);
  absl::StatusOr<v1::DeleteSnapshotResponse> DeleteSnapshot(
      const v1::DeleteSnapshotRequest& request);
  absl::Status Adopt(const Import& import);
  // Lets go of the files and tables that a snapshot or a restore has outdated. That is slow, so it
  // is left for after their answers.
  void Tidy();
  // Makes every write durable, after the last.
  absl::Status Close();

  // The source of a copy. Thread-safe.
  Backlog OpenBacklog();
  // Lets a backlog read every write so far.
  absl::Status SealLog();

  // A copy. Follow logs and applies the source's next write, and Secure makes all such writes as
  // durable as an acknowledged one. For one thread at a time.
  absl::Status Follow(std::span<const std::byte> payload, int64_t unix_micros);
  absl::Status Secure();
  // A new file to fill, which KeepIncoming checks and makes the snapshot `name`. Thread-safe.
  absl::StatusOr<std::unique_ptr<File>> OpenIncoming(const std::string& name) const;
  absl::Status KeepIncoming(File& file) const;
  // Whether the snapshot is whole and has room. Thread-safe.
  absl::Status CheckRestore(const std::string& name) const;
  // A restore of the snapshot, or of no tables, with the ledger and the mark of `origin`.
  absl::Status Become(const std::optional<std::string>& name, const format::Root& origin);
  // A restore that starts this epoch.
  absl::Status RestoreAt(const std::string& name, uint64_t epoch);

 private:
  static constexpr const char* kIncoming = "incoming";

  // Sets the ledger and the mark that restored tables start with.
  using Origin = std::function<void(format::Root&)>;

  // A moment between two writes.
  struct Cut {
    format::Root root;
    int64_t cost = 0;
  };

  Store(const StoreOptions& options, Catalog& catalog);

  absl::Status Recover();
  void LogTables() const;
  absl::StatusOr<format::Root> ReadOrCreateRoot();
  absl::Status DraftRoot(const format::Root& root) const;
  absl::Status PublishRoot(const format::Root& root);
  absl::Status WriteRoot(const format::Root& root);
  absl::Status NoteDurability();
  absl::StatusOr<std::vector<TableHandle>> LoadCheckpoint(uint64_t checkpoint) const;

  // Within Writer::Pause.
  absl::StatusOr<Cut> MakeCut(std::optional<uint64_t> checkpoint);
  // Makes recovery start from `cut`.
  absl::Status Commit(const Cut& cut);  // After DraftRoot.
  void RemoveCheckpointsBut(const std::vector<uint64_t>& kept) const;

  // Makes the file durable, or removes it.
  absl::Status WriteCheckpoint(uint64_t checkpoint,
                               absl::FunctionRef<absl::Status(File&)> write) const;
  absl::StatusOr<Cut> SaveTables(const std::function<absl::Status()>& at_cut);
  absl::Status Sweep(SnapshotWriter& snapshot) const;
  absl::Status Link(const Path& from, const Path& to) const;
  // Fails if there is none. Returns whether there is room beside the tables.
  absl::StatusOr<bool> RoomFor(const SnapshotReader& snapshot) const;
  absl::Status RestoreFrom(const SnapshotReader& snapshot, const Origin& origin);
  absl::StatusOr<std::vector<TableHandle>> LoadForRestore(const SnapshotReader& snapshot);
  absl::Status DropAllTables();
  absl::Status Install(const std::vector<TableHandle>& tables, std::optional<uint64_t> checkpoint,
                       const Origin& origin);

  Path CheckpointPath(uint64_t checkpoint) const;
  absl::StatusOr<Path> SnapshotPath(const std::string& name) const;

  const StoreOptions options_;
  FileSystem& files_;
  const Path checkpoints_;
  const Path snapshots_;
  Catalog& catalog_;
  std::unique_ptr<File> lock_;
  absl::Mutex publishing_;  // Held to change the next, and to read it on another thread.
  format::Root root_;
  const std::shared_ptr<const int> pin_ = std::make_shared<int>();  // Each backlog has a copy.
  bool untidy_ = false;
  std::vector<TableHandle> replaced_;  // By a restore, until Tidy.
  Ledger ledger_;
  std::unique_ptr<Log> log_;
  Writer writer_;
  std::atomic<int64_t> committed_cost_ = 0;
  std::atomic<int64_t> committed_at_;  // In Unix microseconds, like the next.
  std::atomic<int64_t> deadline_ = INT64_MAX;
};

}  // namespace embedserve::server
