#include "server/storage/snapshot_reader.h"

#include <algorithm>
#include <array>
#include <future>
#include <numeric>
#include <utility>

#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/snapshot_writer.h"
#include "server/tables/bags.h"
#include "server/tables/definition.h"
#include "server/tables/optimizer.h"

namespace embedserve::server {
namespace {

// Of one position's values.
int64_t ValueBytes(const v1::Table& table, format::Block::Plane plane) {
  if (plane == format::Block::ROWS) return int64_t{table.dim()} * ElementSize(table.dtype());
  if (plane == format::Block::WEIGHTS) return sizeof(float);
  return int64_t{sizeof(float)} *
         kernels::StateWidth(OptimizerAt(table.optimizer(), 1), table.dim());
}

int64_t ListBytes(const format::Block& block) {
  return block.has_first() ? 0 : int64_t{block.count()} * int64_t{sizeof(uint32_t)};
}

// Returns whether its positions are in the table.
bool GetPositions(const format::Block& block, const std::byte* bytes, const Layout& layout,
                  std::span<uint32_t> positions) {
  if (block.has_first()) {
    std::iota(positions.begin(), positions.end(), block.first());
  } else {
    std::copy_n(reinterpret_cast<const uint32_t*>(bytes), positions.size(), positions.begin());
  }
  const uint32_t end = layout.partitions() * layout.partition_rows();
  return std::ranges::all_of(positions, [end](uint32_t position) { return position < end; });
}

absl::Status Put(Table& table, Plane plane, std::span<const uint32_t> positions,
                 const std::byte* bytes, const Lanes& lanes, Arena& arena) {
  if (plane == Plane::kWeights) {
    const kernels::ReweighJob job{table.progress.weights->tree, positions,
                                  reinterpret_cast<const float*>(bytes)};
    lanes[table.home_device()].Reweigh({&job, 1});
    return lanes.Wait();
  }
  const std::vector<Table::Store> stores = table.Stores(plane);
  const kernels::TableView& shape = stores.front().view;
  const float* values =
      AsFloats({ToProto(shape.dtype), bytes, std::ssize(positions) * shape.dim}, arena).data();
  int64_t saturated = 0;
  for (uint32_t slice = 0; slice < stores.size(); ++slice) {
    const kernels::WriteJob job{
        stores[slice].view, SlotsIn(slice, positions, table.layout(), arena), values, &saturated};
    if (std::ranges::count(job.slots, kernels::kNone) == std::ssize(job.slots)) continue;
    lanes[stores[slice].device].Write({&job, 1});
    RETURN_IF_ERROR(lanes.Wait());
  }
  return absl::OkStatus();
}

}  // namespace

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
  for (format::Table& table : *manifest_.mutable_tables()) {
    absl::StatusOr<v1::Table> definition = CompleteDefinition(table.definition());
    if (!definition.ok()) return Damaged(*file_, size_, definition.status().message());
    *table.mutable_definition() = *std::move(definition);
    for (const format::Block& block : table.blocks()) {
      const int64_t bytes = block.count() * ValueBytes(table.definition(), block.plane());
      if (!format::Block::Plane_IsValid(block.plane()) || bytes == 0 ||
          bytes > kSnapshotBlockBytes ||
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
    for (const format::Block& block : table.blocks()) {
      if (block.has_first()) bytes += block.count() * ValueBytes(table.definition(), block.plane());
    }
  }
  return bytes;
}

absl::Status SnapshotReader::ReadBlock(const format::Table& table, const format::Block& block,
                                       std::vector<std::byte>& bytes) const {
  bytes.resize(ListBytes(block) + block.count() * ValueBytes(table.definition(), block.plane()));
  RETURN_IF_ERROR(file_->Read(block.offset(), bytes));
  if (Checksum(bytes) == block.checksum()) return absl::OkStatus();
  return Damaged(*file_, block.offset(), "a block fails its checksum");
}

absl::Status SnapshotReader::Verify() const {
  std::vector<std::byte> bytes;
  for (const format::Table& table : manifest_.tables()) {
    for (const format::Block& block : table.blocks())
      RETURN_IF_ERROR(ReadBlock(table, block, bytes));
  }
  return absl::OkStatus();
}

// Each table is filled before the next is allocated, so that the free memory is known.
absl::StatusOr<std::vector<TableHandle>> SnapshotReader::Load(const Shards& shards,
                                                              std::vector<int64_t> load) const {
  ASSIGN_OR_RETURN(const Lanes lanes, Lanes::Open(shards));
  std::vector<TableHandle> tables;
  for (const format::Table& saved : manifest_.tables()) {
    ASSIGN_OR_RETURN(const TableHandle table, Table::Allocate(saved.definition(), shards, load));
    RETURN_IF_ERROR(LoadTable(saved, *table, shards, lanes));
    table->AddBytesTo(load);
    tables.push_back(table);
  }
  return tables;
}

absl::Status SnapshotReader::LoadTable(const format::Table& saved, Table& table,
                                       const Shards& shards, const Lanes& lanes) const {
  table.progress = {
      .step = saved.step(), .saturated = saved.saturated(), .written = saved.written()};
  table.ordered_steps = saved.step();
  if (saved.has_weights()) {
    ASSIGN_OR_RETURN(table.progress.weights, table.NewWeights(shards, lanes));
    table.weighted = true;
  }
  std::vector<format::Block> blocks(saved.blocks().begin(), saved.blocks().end());
  std::ranges::stable_partition(blocks, &format::Block::has_first);

  // One block is read while the one before it is stored.
  std::array<std::vector<std::byte>, 2> buffers;
  const auto read = [&](size_t i) {
    if (i == blocks.size()) return std::future<absl::Status>();
    return std::async([&, i] { return ReadBlock(saved, blocks[i], buffers[i % 2]); });
  };
  std::future<absl::Status> next = read(0);
  for (size_t i = 0; i < blocks.size(); ++i) {
    RETURN_IF_ERROR(next.get());
    next = read(i + 1);
    const format::Block& block = blocks[i];
    const std::byte* bytes = buffers[i % 2].data();
    Arena arena;
    const std::span<uint32_t> positions = arena.New<uint32_t>(block.count());
    if (!GetPositions(block, bytes, table.layout(), positions)) {
      return Damaged(*file_, block.offset(), "a block lies outside its table");
    }
    RETURN_IF_ERROR(Put(table, static_cast<Plane>(block.plane()), positions,
                        bytes + ListBytes(block), lanes, arena));
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
