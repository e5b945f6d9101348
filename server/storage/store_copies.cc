// The parts of Store that make one store a copy of another.
#include "proto/status.h"
#include "server/storage/records.h"
#include "server/storage/store.h"

namespace embedserve::server {

Backlog Store::OpenBacklog() {
  const absl::MutexLock lock(&publishing_);
  const std::optional<Path> checkpoint =
      root_.has_checkpoint() ? std::optional(CheckpointPath(root_.checkpoint())) : std::nullopt;
  return {files_, root_, checkpoint, options_.folder / "log", pin_};
}

absl::Status Store::SealLog() {
  RETURN_IF_ERROR(log_->Sync());  // So that little is left to sync within the pause.
  return writer_.Pause([&] {
    const bool empty = log_->End().second == 0;
    return empty ? absl::OkStatus() : log_->Rotate().status();
  });
}

absl::Status Store::Follow(std::span<const std::byte> payload, int64_t unix_micros) {
  const auto no_import = [](uint64_t) { return absl::DataLossError("it names another's file"); };
  ASSIGN_OR_RETURN(const Decoded decoded, Decode(payload, catalog_, no_import));
  decoded.mutation->unix_micros = unix_micros;
  return writer_.Follow(*decoded.mutation, payload);
}

absl::Status Store::Secure() {
  return options_.durability == Durability::kFsync ? log_->Sync() : log_->health();
}

absl::StatusOr<std::unique_ptr<File>> Store::OpenIncoming(const std::string& name) const {
  ASSIGN_OR_RETURN(const Path path, SnapshotPath(name));
  const Path draft = options_.folder / kIncoming / path.filename();
  RETURN_IF_ERROR(files_.MakeFolder(draft.parent_path()));
  files_.Remove(draft).IgnoreError();
  return files_.Open(draft, FileSystem::Mode::kCreateFinal);
}

absl::Status Store::KeepIncoming(File& file) const {
  RETURN_IF_ERROR(file.Sync());
  ASSIGN_OR_RETURN(const SnapshotReader reader, SnapshotReader::Open(files_, file.path()));
  RETURN_IF_ERROR(reader.Verify());
  RETURN_IF_ERROR(files_.Rename(file.path(), snapshots_ / file.path().filename()));
  return files_.SyncFolder(snapshots_);
}

absl::Status Store::CheckRestore(const std::string& name) const {
  ASSIGN_OR_RETURN(const SnapshotReader snapshot, OpenSnapshot(name));
  RETURN_IF_ERROR(RoomFor(snapshot).status());
  return snapshot.Verify();
}

absl::Status Store::Become(const std::optional<std::string>& name, const format::Root& origin) {
  const auto adopt = [&](format::Root& root) {
    *root.mutable_ledger() = origin.ledger();
    *root.mutable_mark() = origin.mark();
  };
  if (!name) return Install({}, std::nullopt, adopt);
  ASSIGN_OR_RETURN(const SnapshotReader snapshot, OpenSnapshot(*name));
  return RestoreFrom(snapshot, adopt);
}

}  // namespace embedserve::server
