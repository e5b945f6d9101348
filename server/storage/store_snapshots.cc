// The parts of Store that save and restore tables.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/shutdown.h"
#include "server/storage/store.h"
#include "server/tables/definition.h"

namespace embedserve::server {
namespace {

constexpr absl::string_view kSuffix = ".snapshot";

absl::Status IfMissing(const absl::Status& status, const std::string& name) {
  if (!absl::IsNotFound(status)) return status;
  return absl::NotFoundError(absl::StrCat("snapshot ", Quoted(name), " does not exist"));
}

}  // namespace

absl::StatusOr<Path> Store::SnapshotPath(const std::string& name) const {
  RETURN_IF_ERROR(CheckName("snapshot", name));
  return snapshots_ / absl::StrCat(name, kSuffix);
}

absl::Status Store::WriteCheckpoint(uint64_t checkpoint,
                                    absl::FunctionRef<absl::Status(File&)> write) const {
  const Path path = CheckpointPath(checkpoint);
  ASSIGN_OR_RETURN(const auto file, files_.Open(path, FileSystem::Mode::kCreate));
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

absl::StatusOr<Store::Cut> Store::SaveTables() {
  const uint64_t checkpoint = RandomId();
  Cut cut;
  RETURN_IF_ERROR(log_->Sync());  // So that little is left to sync within the pause.
  RETURN_IF_ERROR(WriteCheckpoint(checkpoint, [&](File& file) {
    std::optional<SnapshotWriter> snapshot;
    RETURN_IF_ERROR(writer_.Pause([&]() -> absl::Status {
      ASSIGN_OR_RETURN(cut, MakeCut(checkpoint));
      writer_.Watch(&snapshot.emplace(catalog_, catalog_.List(), file));
      return absl::OkStatus();
    }));
    const absl::Status swept = Sweep(*snapshot);
    RETURN_IF_ERROR(writer_.Pause([&] {
      writer_.Watch(nullptr);
      return swept;
    }));
    return snapshot->Finish();
  }));
  return cut;
}

absl::Status Store::Checkpoint() {
  ASSIGN_OR_RETURN(const Cut cut, SaveTables());
  RETURN_IF_ERROR(Commit(cut));
  RemoveAllBefore(cut);
  return absl::OkStatus();
}

// The file is the new checkpoint too, under a second name.
absl::StatusOr<v1::CreateSnapshotResponse> Store::CreateSnapshot(
    const v1::CreateSnapshotRequest& request) {
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(request.name()));
  if (!request.overwrite() && files_.Open(path, FileSystem::Mode::kRead).ok()) {
    return absl::AlreadyExistsError(
        absl::StrCat("snapshot ", Quoted(request.name()),
                     " exists; choose another name, or ask to overwrite it"));
  }
  ASSIGN_OR_RETURN(const Cut cut, SaveTables());
  RETURN_IF_ERROR(Commit(cut));
  const absl::Cleanup tidy = [&] { RemoveAllBefore(cut); };
  const Path draft = CheckpointPath(RandomId());
  RETURN_IF_ERROR(files_.Link(CheckpointPath(cut.root.checkpoint()), draft));
  RETURN_IF_ERROR(files_.Rename(draft, path));
  RETURN_IF_ERROR(files_.SyncFolder(snapshots_));

  v1::CreateSnapshotResponse response;
  ASSIGN_OR_RETURN(const SnapshotReader saved, SnapshotReader::Open(files_, path));
  *response.mutable_snapshot() = saved.Describe(request.name());
  spdlog::info("saved snapshot {}: {} bytes", request.name(), response.snapshot().bytes());
  return response;
}

absl::StatusOr<v1::RestoreSnapshotResponse> Store::Restore(
    const v1::RestoreSnapshotRequest& request) {
  RETURN_IF_ERROR(log_->health());
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(request.name()));
  const auto snapshot = SnapshotReader::Open(files_, path);
  RETURN_IF_ERROR(IfMissing(snapshot.status(), request.name()));
  v1::RestoreSnapshotResponse response;
  *response.mutable_snapshot() = snapshot->Describe(request.name());
  if (request.has_id() && request.id() != response.snapshot().id()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "snapshot ", Quoted(request.name()), " has been overwritten by another of that name"));
  }
  const uint64_t checkpoint = RandomId();
  RETURN_IF_ERROR(snapshot->file().Sync());  // It may just have been copied here.
  RETURN_IF_ERROR(files_.Link(path, CheckpointPath(checkpoint)));
  RETURN_IF_ERROR(files_.SyncFolder(checkpoints_));
  RETURN_IF_ERROR(Replace(*snapshot, checkpoint));
  response.set_epoch(ledger_.epoch());
  spdlog::info("restored snapshot {}; the epoch is now {}", request.name(), response.epoch());
  return response;
}

// The snapshot is loaded beside the tables if there is room. If not, they have to go first.
absl::Status Store::Replace(const SnapshotReader& snapshot, uint64_t checkpoint) {
  const Shards& shards = catalog_.shards();
  const auto load = [&] { return snapshot.Load(shards, std::vector<int64_t>(shards.size())); };
  const int64_t needed = snapshot.TableBytes();
  const int64_t free = shards.FreeBytes();
  absl::StatusOr<std::vector<TableHandle>> tables =
      Exhausted("the snapshot needs ", needed >> 20, " MiB, and ", free >> 20, " MiB are free");
  if (needed <= free) tables = load();
  const bool in_place =
      absl::IsResourceExhausted(tables.status()) && needed <= free + catalog_.Bytes();
  RETURN_IF_ERROR(in_place ? snapshot.Verify() : tables.status());
  if (in_place && options_.durability == Durability::kSnapshot) RETURN_IF_ERROR(Checkpoint());

  Cut cut;
  RETURN_IF_ERROR(writer_.Pause([&]() -> absl::Status {
    ASSIGN_OR_RETURN(cut, MakeCut(checkpoint));
    cut.root.mutable_ledger()->set_epoch(ledger_.epoch() + 1);
    if (in_place) {
      catalog_.Suspend("a snapshot is being restored");
      tables = load();
    }
    // Past this point, a failure leaves memory and disk in doubt of each other.
    if (const absl::Status status = tables.ok() ? Commit(cut) : tables.status(); !status.ok()) {
      if (in_place) catalog_.Suspend("a restore failed; restart the server");
      log_->Fail(status);
      return log_->health();
    }
    catalog_.Replace(*tables);
    return ledger_.Load(cut.root.ledger());
  }));
  RemoveAllBefore(cut);
  return absl::OkStatus();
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
  format::Adopt record;
  record.set_checkpoint(RandomId());
  if (options_.durability != Durability::kSnapshot) {
    RETURN_IF_ERROR(WriteCheckpoint(record.checkpoint(), [&](File& file) {
      SnapshotWriter snapshot(catalog_, {&import.table(), 1}, file);
      RETURN_IF_ERROR(Sweep(snapshot));
      return snapshot.Finish();
    }));
  }
  AdoptTable adopt(import.table(), record, &import);
  return writer_.Run(adopt);
}

}  // namespace embedserve::server
