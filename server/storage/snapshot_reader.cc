#include "server/storage/snapshot_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/thread_pool.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/planes.h"
#include "server/storage/snapshot_writer.h"
#include "server/tables/bags.h"
#include "server/tables/definition.h"
#include "server/tables/limits.h"

namespace embedserve::server {
namespace {

Plane PlaneOf(const format::Block& block) { return static_cast<Plane>(block.plane()); }

int64_t ListBytes(const format::Block& block) {
  return block.has_first() ? 0 : int64_t{block.count()} * int64_t{sizeof(uint32_t)};
}

int64_t BlockBytes(const v1::Table& definition, const format::Block& block) {
  return ListBytes(block) + block.count() * ValueBytes(definition, PlaneOf(block));
}

// Where a block can be read straight to, if there is such a place. It must lie within its table.
std::byte* Destination(const format::Block& block, const Table& table, const Shards& shards) {
  if (!block.has_first()) return nullptr;
  Layout::Place place = {0, block.first()};
  if (IsSliced(PlaneOf(block))) {
    place = table.layout().PlaceOf(block.first());
    const Layout::Place last = table.layout().PlaceOf(block.first() + block.count() - 1);
    if (last.slice != place.slice || last.slot - place.slot + 1 != block.count()) return nullptr;
  }
  return PlanePart(table, PlaneOf(block), place.slice, shards).Address(place.slot);
}

// It can go on rising without overflow.
bool IsCounter(int64_t value) { return value >= 0 && value < INT64_MAX / 2; }

// Whether writes could have left these keys. A checksum only shows that nothing changed them since.
bool KeysAreSound(const Table& table) {
  const Directory& directory = table.directory();
  const std::span<const KeyEntry> entries = directory.entries();
  std::array<int64_t, 256> keys{};
  std::array<uint32_t, keys.size()> found{};
  for (size_t first = 0; first < entries.size(); first += keys.size()) {
    const auto some = entries.subspan(first, std::min(keys.size(), entries.size() - first));
    std::ranges::transform(some, keys.begin(), &KeyEntry::key);
    directory.Find({keys.data(), some.size()}, found.data());
    for (size_t i = 0; i < some.size(); ++i) {
      if (some[i].stamp == 0) continue;
      if (some[i].stamp < 0 || some[i].stamp > directory.last_stamp() || found[i] != first + i ||
          directory.PartitionOf(keys[i]) != found[i] % table.layout().partitions()) {
        return false;
      }
    }
  }
  return !table.definition().has_max_rows() || table.size() <= table.definition().max_rows();
}

bool WeightsAreSound(const Table& table, std::span<const float> weights) {
  for (uint32_t position = 0; position < weights.size(); ++position) {
    if (weights[position] == 0) continue;
    const bool has_row = table.hashed() ? table.directory().entries()[position].stamp != 0
                                        : table.IdAt(position) < table.size();
    if (!has_row || weights[position] < 0 || !std::isfinite(weights[position])) return false;
  }
  return true;
}

}  // namespace

struct SnapshotReader::Loading {
  const Shards& shards;
  kernels::cpu::ThreadPool threads;
  LanePool lanes{shards};
  std::span<float> weights;
};

absl::StatusOr<SnapshotReader> SnapshotReader::Open(FileSystem& files, const Path& path) {
  SnapshotReader reader;
  ASSIGN_OR_RETURN(reader.file_, files.Open(path, FileSystem::Mode::kRead));
  ASSIGN_OR_RETURN(reader.size_, reader.file_->Size());
  RETURN_IF_ERROR(FileHeader::Read(*reader.file_, kSnapshotMagic).status());
  RETURN_IF_ERROR(ReadTrailer(*reader.file_, reader.manifest_));
  RETURN_IF_ERROR(reader.CheckManifest());
  return reader;
}

absl::Status SnapshotReader::CheckManifest() {
  absl::flat_hash_set<std::string> names;
  for (format::Table& table : *manifest_.mutable_tables()) {
    absl::StatusOr<v1::Table> definition = CompleteDefinition(table.definition());
    if (!definition.ok()) return Damaged(*file_, size_, definition.status().message());
    *table.mutable_definition() = *std::move(definition);
    if (table.definition().has_rows() != (table.partition_rows() == 0) ||
        table.partition_rows() > kMaxRows / table.definition().partitions() ||
        !names.insert(table.definition().name()).second || !IsCounter(table.step()) ||
        !IsCounter(table.saturated()) || !IsCounter(table.evicted()) ||
        !IsCounter(table.last_stamp())) {
      return Damaged(*file_, size_, "the index has an impossible table");
    }
    for (const format::Block& block : table.blocks()) {
      const int64_t bytes = BlockBytes(table.definition(), block) - ListBytes(block);
      if (!format::Block::Plane_IsValid(block.plane()) || bytes == 0 ||
          bytes > kSnapshotBlockBytes || block.offset() < 0 || block.offset() > size_ ||
          (block.plane() == format::Block::WEIGHTS && !table.has_weights())) {
        return Damaged(*file_, block.offset(), "the index has an impossible block");
      }
    }
  }
  return absl::OkStatus();
}

v1::Snapshot SnapshotReader::Describe(const std::string& name) const {
  v1::Snapshot snapshot;
  snapshot.set_name(name);
  snapshot.set_bytes(size_);
  snapshot.set_created_unix_micros(manifest_.created_unix_micros());
  snapshot.set_id(manifest_.id());
  for (const format::Table& table : manifest_.tables()) {
    (*snapshot.mutable_steps())[table.definition().name()] = table.step();
  }
  return snapshot;
}

int64_t SnapshotReader::TableBytes() const {
  int64_t bytes = 0;
  for (const format::Table& table : manifest_.tables()) {
    bytes += Footprint(table.definition(), table.partition_rows(), table.has_weights());
  }
  return bytes;
}

absl::Status SnapshotReader::ReadBlock(const format::Block& block,
                                       std::span<std::byte> bytes) const {
  RETURN_IF_ERROR(file_->ReadBulk(block.offset(), bytes));
  if (Checksum(bytes) == block.checksum()) return absl::OkStatus();
  return Damaged(*file_, block.offset(), "a block fails its checksum");
}

absl::Status SnapshotReader::Verify() const {
  std::vector<std::byte> bytes;
  for (const format::Table& table : manifest_.tables()) {
    for (const format::Block& block : table.blocks()) {
      bytes.resize(BlockBytes(table.definition(), block));
      RETURN_IF_ERROR(ReadBlock(block, bytes));
    }
  }
  return absl::OkStatus();
}

// Each table is filled before the next is allocated, so that the free memory is known.
absl::StatusOr<std::vector<TableHandle>> SnapshotReader::Load(const Shards& shards,
                                                              std::vector<int64_t> load) const {
  // Some check their blocks while others wait for the disk.
  const int threads =
      size_ > kSnapshotBlockBytes ? std::clamp(kernels::cpu::UsableCores(), 4, 8) : 1;
  Loading loading{shards, kernels::cpu::ThreadPool(threads)};
  std::vector<TableHandle> tables;
  for (const format::Table& saved : manifest_.tables()) {
    ASSIGN_OR_RETURN(const TableHandle table,
                     Table::Allocate(saved.definition(), shards, load, saved.partition_rows()));
    RETURN_IF_ERROR(LoadTable(saved, *table, loading));
    table->AddBytesTo(load);
    tables.push_back(table);
  }
  return tables;
}

absl::Status SnapshotReader::LoadTable(const format::Table& saved, Table& table,
                                       Loading& loading) const {
  table.progress = {saved.step(), saved.saturated(), saved.evicted(), saved.written()};
  table.ordered_steps = saved.step();
  // The weights are gathered on the host, and their tree is then built once.
  std::vector<float> weights(saved.has_weights() ? table.extent() : 0);
  loading.weights = weights;

  std::vector<absl::Status> statuses(saved.blocks_size());
  for (const bool ranges : {true, false}) {
    loading.threads.ParallelFor(statuses.size(), [&](size_t i) {
      const format::Block& block = saved.blocks(static_cast<int>(i));
      if (block.has_first() == ranges) statuses[i] = LoadBlock(block, table, loading);
    });
    for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  }
  if (table.hashed()) table.directory().Adopt(saved.last_stamp());
  if ((table.hashed() && !KeysAreSound(table)) || !WeightsAreSound(table, weights)) {
    return table.About(Damaged(*file_, size_, "it has impossible keys or sampling weights"));
  }
  if (!saved.has_weights()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto lanes, loading.lanes.Take());
  ASSIGN_OR_RETURN(table.progress.weights,
                   table.NewWeights(loading.shards, *lanes, weights.data()));
  table.weighted = true;
  return absl::OkStatus();
}

absl::Status SnapshotReader::LoadBlock(const format::Block& block, const Table& table,
                                       Loading& loading) const {
  const Plane plane = PlaneOf(block);
  const size_t size = BlockBytes(table.definition(), block);
  const size_t end =
      plane == Plane::kSightings ? table.directory().sightings.buckets().size() : table.extent();
  const auto outside = [&] {
    return Damaged(*file_, block.offset(), "a block lies outside its table");
  };
  if (size_t{block.first()} + block.count() > end) return outside();
  if (plane != Plane::kWeights) {
    if (std::byte* direct = Destination(block, table, loading.shards)) {
      return ReadBlock(block, {direct, size});
    }
  }

  ASSIGN_OR_RETURN(const kernels::Memory buffer,
                   loading.shards.host().AllocateHost(size + kPageBytes));
  // A list, and so the values after it, must be aligned to 4.
  const int64_t skew = block.offset() % 4 == 0 ? block.offset() & (kPageBytes - 1) : 0;
  std::byte* const start = buffer.get() + skew;
  RETURN_IF_ERROR(ReadBlock(block, {start, size}));
  std::vector<uint32_t> positions(block.count());
  std::iota(positions.begin(), positions.end(), block.first());
  std::memcpy(positions.data(), start, ListBytes(block));
  if (std::ranges::max(positions) >= end) return outside();
  std::byte* values = start + ListBytes(block);
  if (plane == Plane::kWeights) {
    const auto* weights = reinterpret_cast<const float*>(values);
    for (const uint32_t position : positions) loading.weights[position] = *weights++;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto lanes, loading.lanes.Take());
  if (!IsSliced(plane))
    return PlanePart(table, plane, 0, loading.shards).CopyIn(positions, values, *lanes);
  for (uint32_t slice = 0; slice < table.slices().size(); ++slice) {
    Arena arena;
    const std::span<const uint32_t> slots = SlotsIn(slice, positions, table.layout(), arena);
    if (std::ranges::count(slots, kernels::kNone) == std::ssize(slots)) continue;
    RETURN_IF_ERROR(PlanePart(table, plane, slice, loading.shards).CopyIn(slots, values, *lanes));
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
