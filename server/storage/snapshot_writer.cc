#include "server/storage/snapshot_writer.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "proto/status.h"

namespace embedserve::server {
namespace {

uint32_t SlotsInBlock(const kernels::TableView& view) {
  constexpr int64_t kLeastSlotBytes = 16;  // A slot's own number takes memory too.
  return kSnapshotBlockBytes / std::max(RowBytes(view), kLeastSlotBytes);
}

}  // namespace

SnapshotWriter::SnapshotWriter(const Catalog& catalog, std::span<const TableHandle> tables,
                               uint64_t id, File& file)
    : catalog_(catalog), tables_(tables.begin(), tables.end()), file_(file) {
  manifest_.set_id(id);
  manifest_.set_created_unix_micros(absl::ToUnixMicros(absl::Now()));
  for (const TableHandle& table : tables_) {
    const int number = manifest_.tables_size();
    format::Table& saved = *manifest_.add_tables();
    *saved.mutable_definition() = table->definition();
    saved.set_step(table->progress.step);
    saved.set_saturated(table->progress.saturated);
    saved.set_written(table->progress.written);
    saved.set_has_weights(table->progress.weights.has_value());
    for (const Plane plane : {Plane::kRows, Plane::kState, Plane::kWeights}) {
      const std::vector<Table::Store> stores = table->Stores(plane);
      for (uint32_t slice = 0; slice < stores.size(); ++slice) {
        index_[{table.get(), plane, slice}] =
            &regions_.emplace_back(number, plane, slice, stores[slice]);
      }
    }
  }
}

void SnapshotWriter::Preserve(const Mutation& mutation, const Lanes& lanes) {
  absl::Status status;
  mutation.ForEachTouched(
      [&](const Table& table, Plane plane, uint32_t slice, std::span<const uint32_t> slots) {
        const auto found = index_.find(std::tuple(&table, plane, slice));
        if (found != index_.end() && status.ok())
          status = PreserveSlots(*found->second, slots, lanes);
      });
  const absl::MutexLock lock(&mutex_);
  failure_.Update(status);
}

absl::Status SnapshotWriter::PreserveSlots(Region& region, std::span<const uint32_t> slots,
                                           const Lanes& lanes) {
  const uint32_t swept = region.swept;
  std::vector<uint32_t> fresh;
  for (const uint32_t slot : slots) {
    if (slot < swept || slot == kernels::kNone) continue;
    if (region.preserved.empty()) region.preserved.resize(region.store.view.slots);
    if (region.preserved[slot]) continue;
    region.preserved[slot] = true;
    fresh.push_back(slot);
    if (fresh.size() < SlotsInBlock(region.store.view)) continue;
    RETURN_IF_ERROR(Save(region, fresh, false, lanes));
    fresh.clear();
  }
  return fresh.empty() ? absl::OkStatus() : Save(region, fresh, false, lanes);
}

absl::Status SnapshotWriter::Sweep(const Lanes& lanes, absl::FunctionRef<absl::Status()> proceed) {
  RETURN_IF_ERROR(file_.Write(0, BytesOf(FileHeader::New(kSnapshotMagic))));
  std::vector<uint32_t> slots;
  for (Region& region : regions_) {
    const uint32_t partition_rows = tables_[region.table]->layout().partition_rows();
    for (uint32_t first = 0; first < region.store.view.slots; first += slots.size()) {
      RETURN_IF_ERROR(proceed());
      slots.resize(
          std::min(SlotsInBlock(region.store.view), partition_rows - first % partition_rows));
      std::iota(slots.begin(), slots.end(), first);
      RETURN_IF_ERROR(Save(region, slots, true, lanes));
      RETURN_IF_ERROR(file_.WriteBehind(end_));
    }
  }
  return absl::OkStatus();
}

absl::Status SnapshotWriter::Save(Region& region, std::span<const uint32_t> slots, bool sweeping,
                                  const Lanes& lanes) {
  const kernels::TableView& view = region.store.view;
  const size_t list_bytes = sweeping ? 0 : slots.size_bytes();
  const size_t size = list_bytes + slots.size() * RowBytes(view);
  ASSIGN_OR_RETURN(const kernels::Memory buffer, catalog_.shards().host().AllocateHost(size));
  {
    const absl::ReaderMutexLock contents(&catalog_.contents());
    std::optional<absl::ReaderMutexLock> unmasked;
    if (region.plane == Plane::kWeights) unmasked.emplace(&catalog_.masks());
    const kernels::LookupJob copy{
        view, kernels::Pooling::kNone, {slots}, buffer.get() + list_bytes, view.dtype};
    lanes[region.store.device].Lookup({&copy, 1});
    RETURN_IF_ERROR(lanes.Wait());
    if (sweeping) region.swept = slots.back() + 1;
  }

  const Layout& layout = tables_[region.table]->layout();
  const auto position_of = [&](uint32_t slot) {
    return region.plane == Plane::kWeights ? slot : layout.PositionAt({region.slice, slot});
  };
  format::Block block;
  if (sweeping) {
    block.set_first(position_of(slots.front()));
  } else {
    std::ranges::transform(slots, reinterpret_cast<uint32_t*>(buffer.get()), position_of);
  }
  block.set_plane(static_cast<format::Block::Plane>(region.plane));
  block.set_offset(end_.fetch_add(static_cast<int64_t>(size)));
  block.set_count(slots.size());
  block.set_checksum(Checksum({buffer.get(), size}));
  RETURN_IF_ERROR(file_.Write(block.offset(), {buffer.get(), size}));
  const absl::MutexLock lock(&mutex_);
  *manifest_.mutable_tables(region.table)->add_blocks() = block;
  return failure_;
}

absl::Status SnapshotWriter::Finish() {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(failure_);
  const std::string trailer = Trailer(manifest_);
  RETURN_IF_ERROR(file_.Write(end_, std::as_bytes(std::span(trailer))));
  return file_.Sync();
}

}  // namespace embedserve::server
