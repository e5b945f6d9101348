// The parts of Store that save and restore tables.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "proto/random_id.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/overdraft.h"
#include "server/storage/shutdown.h"
#include "server/storage/snapshot_errors.h"
#include "server/storage/store.h"
#include "server/tables/definition.h"

namespace embedserve::server {
namespace {

constexpr absl::string_view kSuffix = ".snapshot";

absl::Status IfMissing(const absl::Status& status, const std::string& name) {
  return absl::IsNotFound(status) ? NoSuchSnapshot(name) : status;
}

}  // namespace

absl::StatusOr<Path> Store::SnapshotPath(const std::string& name) const {
  RETURN_IF_ERROR(CheckName("snapshot", name));
  return snapshots_ / absl::StrCat(name, kSuffix);
}

absl::Status Store::WriteCheckpoint(uint64_t checkpoint,
                                    absl::FunctionRef<absl::Status(File&)> write) const {
  const Path path = CheckpointPath(checkpoint);
  ASSIGN_OR_RETURN(const auto file, files_.Open(path, FileSystem::Mode::kCreateFinal));
  absl::Status status = write(*file);
  if (status.ok()) status = files_.SyncFolder(checkpoints_);
  if (!status.ok()) files_.Remove(path).IgnoreError();
  return status;
}

absl::Status Store::Sweep(SnapshotWriter& snapshot) const {
  ASSIGN_OR_RETURN(const Lanes lanes, Lanes::Open(catalog_.shards()));
  return snapshot.Sweep(lanes, [this] {
    return absl::ToUnixMicros(absl::Now()) < deadline_ ? absl::OkStatus() : ShuttingDown();
  });
}

absl::StatusOr<Store::Cut> Store::SaveTables(const std::function<absl::Status()>& at_cut) {
  Tidy();
  const uint64_t checkpoint = RandomId();
  Cut cut;
  RETURN_IF_ERROR(catalog_.available());
  RETURN_IF_ERROR(log_->Sync());  // So that little is left to sync within the pause.
  RETURN_IF_ERROR(WriteCheckpoint(checkpoint, [&](File& file) {
    std::optional<SnapshotWriter> snapshot;
    RETURN_IF_ERROR(writer_.Pause([&]() -> absl::Status {
      RETURN_IF_ERROR(at_cut());
      ASSIGN_OR_RETURN(cut, MakeCut(checkpoint));
      writer_.Watch(&snapshot.emplace(catalog_, catalog_.List(), checkpoint, file));
      return absl::OkStatus();
    }));
    absl::Status swept = Sweep(*snapshot);
    RETURN_IF_ERROR(writer_.Pause([&] {
      writer_.Watch(nullptr);
      return swept;
    }));
    return snapshot->Finish();
  }));
  RETURN_IF_ERROR(DraftRoot(cut.root));
  RETURN_IF_ERROR(Commit(cut));
  return cut;
}

absl::Status Store::Checkpoint() {
  RETURN_IF_ERROR(SaveTables(absl::OkStatus).status());
  Tidy();
  return absl::OkStatus();
}

// Durably, and in place of any file at `to`.
absl::Status Store::Link(const Path& from, const Path& to) const {
  const Path draft = CheckpointPath(RandomId());
  RETURN_IF_ERROR(files_.Link(from, draft));
  // Keeps the replaced file for Remove, which frees it more gently than a rename would.
  files_.Link(to, CheckpointPath(RandomId())).IgnoreError();
  RETURN_IF_ERROR(files_.Rename(draft, to));
  return files_.SyncFolder(to.parent_path());
}

// The file is the new checkpoint too, under a second name.
absl::StatusOr<v1::CreateSnapshotResponse> Store::CreateSnapshotIf(
    const v1::CreateSnapshotRequest& request, const std::function<absl::Status()>& at_cut) {
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(request.name()));
  if (!request.overwrite() && files_.Open(path, FileSystem::Mode::kRead).ok()) {
    return SnapshotExists(request.name());
  }
  ASSIGN_OR_RETURN(const Cut cut, SaveTables(at_cut));
  RETURN_IF_ERROR(Link(CheckpointPath(cut.root.checkpoint()), path));

  v1::CreateSnapshotResponse response;
  ASSIGN_OR_RETURN(const SnapshotReader saved, SnapshotReader::Open(files_, path));
  *response.mutable_snapshot() = saved.Describe(request.name());
  spdlog::info("saved snapshot {}: {} bytes", request.name(), response.snapshot().bytes());
  return response;
}

absl::StatusOr<SnapshotReader> Store::OpenSnapshot(const std::string& name) const {
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(name));
  absl::StatusOr<SnapshotReader> snapshot = SnapshotReader::Open(files_, path);
  RETURN_IF_ERROR(IfMissing(snapshot.status(), name));
  return snapshot;
}

absl::StatusOr<v1::RestoreSnapshotResponse> Store::Restore(
    const v1::RestoreSnapshotRequest& request) {
  ASSIGN_OR_RETURN(const SnapshotReader snapshot, OpenSnapshot(request.name()));
  v1::RestoreSnapshotResponse response;
  *response.mutable_snapshot() = snapshot.Describe(request.name());
  RETURN_IF_ERROR(CheckSameSnapshot(request, response.snapshot()));
  response.set_epoch(NextEpoch(ledger_.epoch()));
  RETURN_IF_ERROR(RestoreAt(request.name(), response.epoch()));
  return response;
}

absl::Status Store::RestoreAt(const std::string& name, uint64_t epoch) {
  ASSIGN_OR_RETURN(const SnapshotReader snapshot, OpenSnapshot(name));
  RETURN_IF_ERROR(RestoreFrom(snapshot, [&](format::Root& root) {
    root.mutable_ledger()->set_epoch(epoch);
    *root.mutable_mark() = Mark{root.mark().position() + 1, RandomId()}.Saved();
  }));
  spdlog::info("restored snapshot {}; the epoch is now {}", name, epoch);
  LogTables();
  return absl::OkStatus();
}

absl::Status Store::RestoreFrom(const SnapshotReader& snapshot, const Origin& origin) {
  Tidy();
  RETURN_IF_ERROR(log_->health());
  RETURN_IF_ERROR(snapshot.file().Sync());  // It may just have been copied here.
  ASSIGN_OR_RETURN(const std::vector<TableHandle> tables, LoadForRestore(snapshot));
  RETURN_IF_ERROR(Link(snapshot.file().path(), CheckpointPath(snapshot.id())));
  return Install(tables, snapshot.id(), origin);
}

absl::StatusOr<bool> Store::RoomFor(const SnapshotReader& snapshot) const {
  const Shards& shards = catalog_.shards();
  const int64_t needed = snapshot.TableBytes();
  const int64_t free = shards.FreeBytes();
  int64_t freed = 0;
  for (const TableHandle& table : catalog_.List()) {
    const absl::ReaderMutexLock lock(&catalog_.contents());
    freed += Footprint(table->definition(), table->extent() / table->layout().partitions(),
                       table->weighted);
  }
  const int64_t spill = shards.has_cpu() ? 0 : std::min(shards.host_budget()->free(), needed);
  if (needed - spill - freed > free) {
    return Exhausted("the snapshot needs ", needed >> 20, " MiB, and there is room for ",
                     (free + spill + freed) >> 20);
  }
  return needed <= free;
}

// The snapshot is loaded beside the tables if there is room. If not, they have to go first.
absl::StatusOr<std::vector<TableHandle>> Store::LoadForRestore(const SnapshotReader& snapshot) {
  const Shards& shards = catalog_.shards();
  const auto load = [&] { return snapshot.Load(shards, std::vector<int64_t>(shards.size())); };
  ASSIGN_OR_RETURN(const bool fits_beside, RoomFor(snapshot));
  if (fits_beside) {
    absl::StatusOr<std::vector<TableHandle>> tables = load();
    if (!absl::IsResourceExhausted(tables.status()) || catalog_.List().empty()) return tables;
  }
  RETURN_IF_ERROR(snapshot.Verify());
  RETURN_IF_ERROR(DropAllTables());
  const Overdraft overdraft(*shards.host_budget());
  return load();
}

// They stay on disk, so that a restart brings them back if the restore does not succeed.
absl::Status Store::DropAllTables() {
  if (root_.unlogged()) RETURN_IF_ERROR(Checkpoint());
  std::vector<std::weak_ptr<Table>> dropped;
  RETURN_IF_ERROR(writer_.Pause([&] {
    for (const TableHandle& table : catalog_.List()) dropped.push_back(table);
    catalog_.Suspend(
        "a restore is under way; if it has failed, restore again or restart the server");
    return absl::OkStatus();
  }));
  options_.on_restore();
  const absl::Time patience = absl::Now() + absl::Seconds(10);
  while (!std::ranges::all_of(dropped, &std::weak_ptr<Table>::expired) && absl::Now() < patience) {
    absl::SleepFor(absl::Milliseconds(5));
  }
  return absl::OkStatus();
}

absl::Status Store::Install(const std::vector<TableHandle>& tables,
                            std::optional<uint64_t> checkpoint, const Origin& origin) {
  return writer_.Pause([&]() -> absl::Status {
    ASSIGN_OR_RETURN(Cut cut, MakeCut(checkpoint));
    origin(cut.root);
    RETURN_IF_ERROR(Ledger().Load(cut.root.ledger()));
    RETURN_IF_ERROR(DraftRoot(cut.root));
    if (const absl::Status status = Commit(cut); !status.ok()) {
      log_->Fail(status);  // It is not known which tables a restart would give.
      return log_->health();
    }
    options_.on_restore();
    replaced_ = catalog_.List();
    catalog_.Replace(tables);
    writer_.Rewrite(Mark::Of(cut.root.mark()));
    return ledger_.Load(cut.root.ledger());
  });
}

absl::StatusOr<v1::DeleteSnapshotResponse> Store::DeleteSnapshot(
    const v1::DeleteSnapshotRequest& request) {
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(request.name()));
  RETURN_IF_ERROR(IfMissing(files_.Remove(path), request.name()));
  RETURN_IF_ERROR(files_.SyncFolder(snapshots_));
  return v1::DeleteSnapshotResponse();
}

absl::StatusOr<v1::ListSnapshotsResponse> Store::ListSnapshots() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> files, files_.List(snapshots_));
  v1::ListSnapshotsResponse response;
  for (const std::string& file : files) {
    const std::string name(absl::StripSuffix(file, kSuffix));
    if (name == file || !CheckName("snapshot", name).ok()) continue;
    v1::Snapshot& listed = *response.add_snapshots();
    listed.set_name(name);
    const auto snapshot = SnapshotReader::Open(files_, snapshots_ / file);
    if (snapshot.ok()) listed = snapshot->Describe(name);
  }
  std::sort(response.mutable_snapshots()->begin(), response.mutable_snapshots()->end(),
            [](const v1::Snapshot& a, const v1::Snapshot& b) { return a.name() < b.name(); });
  return response;
}

// The rows go into a checkpoint of their own, so that the log needs only name it.
absl::Status Store::Adopt(const Import& import) {
  Tidy();  // Later it would remove this checkpoint too.
  format::Adopt record;
  record.set_checkpoint(RandomId());
  if (options_.durability != Durability::kSnapshot) {
    RETURN_IF_ERROR(WriteCheckpoint(record.checkpoint(), [&](File& file) {
      SnapshotWriter snapshot(catalog_, {&import.table(), 1}, record.checkpoint(), file);
      RETURN_IF_ERROR(Sweep(snapshot));
      return snapshot.Finish();
    }));
  }
  AdoptTable adopt(import.table(), record, &import);
  absl::Status status = writer_.Run(adopt);
  if (!status.ok() && log_->health().ok())
    files_.Remove(CheckpointPath(record.checkpoint())).IgnoreError();
  return status;
}

}  // namespace embedserve::server
