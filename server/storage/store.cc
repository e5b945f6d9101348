// Opening the data directory, and the root that recovery starts from.
#include "server/storage/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/overdraft.h"
#include "server/storage/records.h"

namespace embedserve::server {
namespace {

constexpr FileHeader::Magic kRootMagic = {'E', 'M', 'B', 'S', 'R', 'O', 'O', 'T'};

}  // namespace

Store::Store(const StoreOptions& options, Catalog& catalog)
    : options_(options),
      files_(*options.files),
      checkpoints_(options.folder / "checkpoints"),
      snapshots_(options.folder / "snapshots"),
      catalog_(catalog),
      writer_(catalog, ledger_),
      committed_at_(absl::ToUnixMicros(absl::Now())) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const StoreOptions& options, Catalog& catalog) {
  std::unique_ptr<Store> store(new Store(options, catalog));
  FileSystem& files = store->files_;
  for (const Path& folder : {options.folder / "log", store->checkpoints_, store->snapshots_}) {
    RETURN_IF_ERROR(files.MakeFolder(folder));
  }
  ASSIGN_OR_RETURN(store->lock_, files.Open(options.folder / "lock", FileSystem::Mode::kCreate));
  RETURN_IF_ERROR(store->lock_->Lock());
  RETURN_IF_ERROR(store->Recover());
  return store;
}

absl::Status Store::Recover() {
  const absl::Time start = absl::Now();
  const Overdraft tables_overdraft(*catalog_.shards().host_budget());
  const Overdraft requests_overdraft(*catalog_.shards().request_budget());
  ASSIGN_OR_RETURN(const format::Root root, ReadOrCreateRoot());
  root_ = root;
  RETURN_IF_ERROR(ledger_.Load(root.ledger()));
  std::vector<uint64_t> used;
  if (root.has_checkpoint()) {
    used.push_back(root.checkpoint());
    ASSIGN_OR_RETURN(const std::vector<TableHandle> tables, LoadCheckpoint(root.checkpoint()));
    catalog_.Replace(tables);
  }
  const auto load_table = [&](uint64_t checkpoint) -> absl::StatusOr<TableHandle> {
    used.push_back(checkpoint);
    ASSIGN_OR_RETURN(const std::vector<TableHandle> tables, LoadCheckpoint(checkpoint));
    if (tables.size() == 1) return tables.front();
    return absl::DataLossError(absl::StrCat(CheckpointPath(checkpoint).string(), " is no import"));
  };
  Mark mark = Mark::Of(root.mark());
  const auto replay = [&](std::span<const std::byte> payload, int64_t unix_micros) -> absl::Status {
    ASSIGN_OR_RETURN(const Decoded decoded, Decode(payload, catalog_, load_table));
    mark = mark.After(payload, unix_micros);
    decoded.mutation->unix_micros = unix_micros;
    const spdlog::level::level_enum level = spdlog::get_level();
    spdlog::set_level(std::max(level, spdlog::level::warn));  // This is no news.
    absl::Status status = writer_.Run(*decoded.mutation);
    spdlog::set_level(level);
    return status;
  };
  ASSIGN_OR_RETURN(log_, Log::Open(files_, options_.folder / "log", root.segment(),
                                   {root.end_segment(), root.end_offset()}, replay));
  RETURN_IF_ERROR(NoteDurability());
  writer_.Start(*log_, options_.durability, mark, options_.replication);

  // A killed server may have left this root in memory alone, and the one on disk needs its files.
  RETURN_IF_ERROR(files_.SyncFolder(options_.folder));
  log_->RemoveBefore(root.segment());
  RemoveCheckpointsBut(used);
  const Path incoming = options_.folder / kIncoming;
  for (const std::string& name : files_.List(incoming).value_or(std::vector<std::string>())) {
    files_.Remove(incoming / name).IgnoreError();
  }
  spdlog::info("opened {} in {:.2f} s: {} tables, {} writes replayed", options_.folder.string(),
               absl::ToDoubleSeconds(absl::Now() - start), catalog_.List().size(),
               mark.position - root.mark().position());
  LogTables();
  return absl::OkStatus();
}

void Store::LogTables() const {
  const absl::ReaderMutexLock lock(&catalog_.contents());
  for (const TableHandle& table : catalog_.List()) {
    spdlog::info("table {}", table->Summary(catalog_.shards()));
  }
}

absl::StatusOr<format::Root> Store::ReadOrCreateRoot() {
  format::Root root;
  const Path path = options_.folder / kRootFile;
  const auto file = files_.Open(path, FileSystem::Mode::kRead);
  if (absl::IsNotFound(file.status())) {
    ASSIGN_OR_RETURN(const std::vector<std::string> checkpoints, files_.List(checkpoints_));
    if (!checkpoints.empty()) {
      return absl::DataLossError(
          absl::StrCat(path.string(), " is missing, but there are checkpoints"));
    }
    root.set_segment(Log::kFirstSegment);
    RETURN_IF_ERROR(Prefixed(Log::Create(files_, options_.folder / "log"), path.string(), ": "));
    RETURN_IF_ERROR(WriteRoot(root));
    return root;
  }
  RETURN_IF_ERROR(file.status());
  RETURN_IF_ERROR(ReadFramed(**file, kRootMagic, root));
  return root;
}

// If a server that kept no log has crashed, the tables have gone back in time, as in a restore.
absl::Status Store::NoteDurability() {
  const bool unlogged = options_.durability == Durability::kSnapshot;
  if (!unlogged && !root_.unlogged()) return absl::OkStatus();
  format::Root root = root_;
  if (root.unlogged()) {
    spdlog::warn(
        "the last server kept no log and did not stop cleanly: its latest writes are lost");
    ledger_.set_epoch(NextEpoch(ledger_.epoch()));
    root.mutable_ledger()->set_epoch(ledger_.epoch());
  }
  root.set_unlogged(unlogged);
  return WriteRoot(root);
}

uint64_t NextEpoch(uint64_t epoch) {
  return std::max<uint64_t>(epoch + 1, absl::ToUnixMillis(absl::Now()));
}

absl::Status Store::WriteRoot(const format::Root& root) {
  RETURN_IF_ERROR(DraftRoot(root));
  return PublishRoot(root);
}

absl::Status Store::PublishRoot(const format::Root& root) {
  const absl::MutexLock lock(&publishing_);
  root_ = root;
  return PublishDraft(files_, options_.folder / kRootFile);
}

absl::Status Store::DraftRoot(const format::Root& root) const {
  const std::string bytes = Framed(kRootMagic, root);
  return WriteDraft(files_, options_.folder / kRootFile, std::as_bytes(std::span(bytes)));
}

absl::StatusOr<std::vector<TableHandle>> Store::LoadCheckpoint(uint64_t checkpoint) const {
  ASSIGN_OR_RETURN(const SnapshotReader reader,
                   SnapshotReader::Open(files_, CheckpointPath(checkpoint)));
  if (reader.id() != checkpoint) {
    return Damaged(reader.file(), 0,
                   "it has been overwritten with another snapshot, perhaps through its other name "
                   "in snapshots/");
  }
  return reader.Load(catalog_.shards(), catalog_.Load());
}

absl::StatusOr<Store::Cut> Store::MakeCut(std::optional<uint64_t> checkpoint) {
  Cut cut{.cost = writer_.cost()};
  ASSIGN_OR_RETURN(const uint64_t segment, log_->Rotate());
  if (checkpoint) cut.root.set_checkpoint(*checkpoint);
  *cut.root.mutable_mark() = writer_.mark().Saved();
  cut.root.set_segment(segment);
  cut.root.set_unlogged(root_.unlogged());
  *cut.root.mutable_ledger() = ledger_.Save();
  return cut;
}

absl::Status Store::Commit(const Cut& cut) {
  RETURN_IF_ERROR(PublishRoot(cut.root));
  untidy_ = true;
  committed_cost_ = cut.cost;
  committed_at_ = absl::ToUnixMicros(absl::Now());
  return absl::OkStatus();
}

void Store::Tidy() {
  replaced_.clear();
  // A backlog that is opened from now on needs nothing older than the root.
  if (pin_.use_count() > 1 || !std::exchange(untidy_, false)) return;
  log_->RemoveBefore(root_.segment());
  RemoveCheckpointsBut({root_.checkpoint()});
}

// What cannot be removed now is tried again next time.
void Store::RemoveCheckpointsBut(const std::vector<uint64_t>& kept) const {
  for (const std::string& name : files_.List(checkpoints_).value_or(std::vector<std::string>())) {
    const Path path = checkpoints_ / name;
    if (std::ranges::none_of(kept, [&](uint64_t id) { return CheckpointPath(id) == path; })) {
      files_.Remove(path).IgnoreError();
    }
  }
}

Path Store::CheckpointPath(uint64_t checkpoint) const {
  return checkpoints_ / absl::StrCat(absl::Hex(checkpoint, absl::kZeroPad16), ".snapshot");
}

absl::StatusOr<std::optional<int64_t>> Store::Recall(const v1::WriteId& id) const {
  RETURN_IF_ERROR(log_->health());
  return ledger_.Recall(id);
}

void Store::Describe(v1::GetStatusResponse& status) const {
  status.set_durability(AbslUnparseFlag(options_.durability));
  status.set_epoch(ledger_.epoch());
  if (options_.durability != Durability::kSnapshot) {
    status.set_log_bytes(status.log_bytes() + writer_.cost() - committed_cost_);
  }
  if (!health().ok()) status.set_write_failure(std::string(health().message()));
}

bool Store::CheckpointIsDue(absl::Time now) const {
  const int64_t behind = writer_.cost() - committed_cost_;
  if (behind == 0 || !log_->health().ok() || !catalog_.available().ok()) return false;
  if (options_.durability == Durability::kSnapshot) {
    return now >= absl::FromUnixMicros(committed_at_) + options_.checkpoint_interval;
  }
  return behind > options_.checkpoint_bytes && behind > catalog_.Bytes();
}

absl::Status Store::Close() {
  SetDeadline(absl::InfiniteFuture());
  if (root_.unlogged() && writer_.cost() > committed_cost_) RETURN_IF_ERROR(Checkpoint());
  RETURN_IF_ERROR(log_->Sync());
  format::Root root = root_;
  const auto [segment, offset] = log_->End();
  root.set_end_segment(segment);
  root.set_end_offset(offset);
  root.set_unlogged(false);
  return WriteRoot(root);
}

}  // namespace embedserve::server
