// Opening the data directory, and the root that recovery starts from.
#include "server/storage/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/storage/framing.h"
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
  ASSIGN_OR_RETURN(const format::Root root, ReadOrCreateRoot());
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
  int64_t replayed = 0;
  const auto replay = [&](std::span<const std::byte> payload) -> absl::Status {
    ASSIGN_OR_RETURN(const Decoded decoded, Decode(payload, catalog_, load_table));
    ++replayed;
    return writer_.Run(*decoded.mutation);
  };
  ASSIGN_OR_RETURN(log_, Log::Open(files_, options_.folder / "log", root.segment(), replay));
  writer_.Start(*log_, options_.durability);

  // A killed server may have left this root in memory alone, and the one on disk needs its files.
  RETURN_IF_ERROR(files_.SyncFolder(options_.folder));
  log_->RemoveBefore(root.segment());
  RemoveCheckpointsBut(used);
  spdlog::info("opened {} in {:.2f} s: {} tables, {} writes replayed", options_.folder.string(),
               absl::ToDoubleSeconds(absl::Now() - start), catalog_.List().size(), replayed);
  return absl::OkStatus();
}

absl::StatusOr<format::Root> Store::ReadOrCreateRoot() const {
  format::Root root;
  const Path path = options_.folder / "root";
  const auto file = files_.Open(path, FileSystem::Mode::kRead);
  if (absl::IsNotFound(file.status())) {
    root.set_segment(Log::kFirstSegment);
    RETURN_IF_ERROR(Prefixed(Log::Create(files_, options_.folder / "log"), path.string(), ": "));
    RETURN_IF_ERROR(WriteRoot(root));
    return root;
  }
  RETURN_IF_ERROR(file.status());
  RETURN_IF_ERROR(FileHeader::Read(**file, kRootMagic).status());
  RETURN_IF_ERROR(ReadTrailer(**file, root));
  return root;
}

absl::Status Store::WriteRoot(const format::Root& root) const {
  const FileHeader header = FileHeader::New(kRootMagic);
  const std::string bytes =
      Trailer(root).insert(0, reinterpret_cast<const char*>(&header), sizeof header);
  return ReplaceFile(files_, options_.folder / "root", std::as_bytes(std::span(bytes)));
}

absl::StatusOr<std::vector<TableHandle>> Store::LoadCheckpoint(uint64_t checkpoint) const {
  ASSIGN_OR_RETURN(const SnapshotReader reader,
                   SnapshotReader::Open(files_, CheckpointPath(checkpoint)));
  return reader.Load(catalog_.shards(), catalog_.Load());
}

absl::StatusOr<Store::Cut> Store::MakeCut(uint64_t checkpoint) {
  Cut cut{.cost = writer_.cost()};
  ASSIGN_OR_RETURN(const uint64_t segment, log_->Rotate());
  cut.root.set_checkpoint(checkpoint);
  cut.root.set_segment(segment);
  *cut.root.mutable_ledger() = ledger_.Save();
  return cut;
}

absl::Status Store::Commit(const Cut& cut) {
  RETURN_IF_ERROR(WriteRoot(cut.root));
  committed_cost_ = cut.cost;
  committed_at_ = absl::ToUnixMicros(absl::Now());
  return absl::OkStatus();
}

void Store::RemoveAllBefore(const Cut& cut) {
  log_->RemoveBefore(cut.root.segment());
  RemoveCheckpointsBut({cut.root.checkpoint()});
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
    status.set_log_bytes(writer_.cost() - committed_cost_);
  }
  status.set_write_failure(std::string(log_->health().message()));
}

bool Store::CheckpointIsDue(absl::Time now) const {
  const int64_t behind = writer_.cost() - committed_cost_;
  if (behind == 0 || !log_->health().ok()) return false;
  if (options_.durability == Durability::kSnapshot) {
    return now >= absl::FromUnixMicros(committed_at_) + options_.checkpoint_interval;
  }
  return behind > options_.checkpoint_bytes && behind > catalog_.Bytes();
}

absl::Status Store::Close() {
  SetDeadline(absl::InfiniteFuture());
  const bool unlogged = options_.durability == Durability::kSnapshot;
  return unlogged && writer_.cost() > committed_cost_ ? Checkpoint() : log_->Sync();
}

}  // namespace embedserve::server
