#include "server/tables/table.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <type_traits>

#include "proto/status.h"

namespace embedserve::server {
namespace {

// Returns whether all the ids are in the table.
template <class Id, class PositionOf>
bool Translate(std::span<const Id> ids, int64_t rows, uint32_t* positions, PositionOf position_of) {
  // An id is in range if neither it nor last - id is negative. Signs are quick to gather.
  using Unsigned = std::make_unsigned_t<Id>;
  const auto last =
      static_cast<Unsigned>(std::min<int64_t>(rows - 1, std::numeric_limits<Id>::max()));
  Unsigned signs = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto id = static_cast<Unsigned>(ids[i]);
    signs |= id | (last - id);
    positions[i] = position_of(static_cast<uint32_t>(id));
  }
  return static_cast<Id>(signs) >= 0;
}

}  // namespace

// The memory may have more slots than the table, if growing it failed part of the way.
kernels::TableView Table::View(uint32_t slice) const {
  kernels::TableView view = slices_[slice].rows->view();
  view.slots = Slots(slice);
  return view;
}

int64_t Table::Bytes() const {
  int64_t bytes = 0;
  for (const Slice& slice : slices_) bytes += slice.rows->bytes();
  return bytes;
}

void Table::AddBytesTo(std::span<int64_t> load) const {
  for (const Slice& slice : slices_) load[slice.shard] += slice.rows->bytes();
}

absl::Status Table::About(const absl::Status& status) const {
  return embedserve::About(definition_, status);
}

absl::StatusOr<Ids> Table::ParseIds(const Ints& ids, int64_t first, int64_t last,
                                    absl::string_view field, Arena& arena) const {
  const std::span<uint32_t> positions = arena.New<uint32_t>(last - first);
  if (hashed()) return Ids{positions, ids.AsInt64(first, last, arena)};
  const Layout layout = layout_;
  const bool all_in_range = ids.Visit([&](auto all) {
    const auto part = all.subspan(first, last - first);
    if (layout.partitions() == 1) {
      return Translate(part, layout.rows(), positions.data(), std::identity());
    }
    return Translate(part, layout.rows(), positions.data(),
                     [layout](uint32_t id) { return layout.PositionOf(id); });
  });
  if (all_in_range) return Ids{positions};
  return CheckIds(definition_, ids, first, last, field);
}

absl::StatusOr<Ids> Table::ParseIds(const v1::Tensor& ids, absl::string_view field,
                                    Arena& arena) const {
  const absl::StatusOr<Ints> ints = Ints::Parse(ids, field);
  RETURN_IF_ERROR(About(ints.status()));
  return ParseIds(*ints, 0, ints->size(), field, arena);
}

absl::Status Table::Missing(absl::string_view field, int64_t index, int64_t key) const {
  return NoSuchKey(definition_, field, index, key);
}

uint32_t Table::padding() const {
  if (!definition_.has_padding_idx()) return kernels::kNone;
  const int64_t id = definition_.padding_idx();
  return hashed() ? directory_->Find(id) : layout_.PositionOf(id);
}

// A row and its optimizer state need no clearing: the next key to get the position fills them.
absl::Status Table::Vacate(std::span<const uint32_t> positions, const Lanes& lanes) {
  if (positions.empty()) return absl::OkStatus();
  directory_->Remove(positions);
  if (!progress.weights) return absl::OkStatus();
  const kernels::ReweighJob clear{progress.weights->tree, positions};
  lanes[home_device()].Reweigh({&clear, 1});
  return lanes.Wait();
}

v1::TableInfo Table::Describe(const Shards& shards) const {
  v1::TableInfo info;
  *info.mutable_definition() = definition_;
  for (uint32_t index = 0; index < slices_.size(); ++index) {
    const Slice& slice = slices_[index];
    v1::TableInfo::Shard& shard = *info.add_shards();
    shard.set_index(slice.shard);
    shard.set_device(shards.device(slice.device).name());
    shard.set_rows(hashed() ? 0 : layout_.Rows(index));
    shard.set_bytes(slice.rows->bytes());
    shard.set_spilled_bytes(slice.rows->spilled_bytes());
  }
  if (hashed()) {
    for (int partition = 0; const uint32_t keys : directory_->counts()) {
      v1::TableInfo::Shard& shard = *info.mutable_shards(partition++ % info.shards_size());
      shard.set_rows(shard.rows() + keys);
    }
    info.set_index_bytes(directory_->bytes());
  }
  info.set_step(progress.step);
  info.set_saturated(progress.saturated);
  info.set_evicted(progress.evicted);
  info.set_has_sampling_weights(progress.weights.has_value());
  return info;
}

std::string Table::Summary(const Shards& shards) const {
  std::string summary =
      absl::StrCat(definition_.name(), ": ", size(), hashed() ? " keys x " : " x ", dim(), " ",
                   DtypeName(definition_.dtype()), " on ");
  for (const Slice& slice : slices_) {
    absl::StrAppend(&summary, &slice == slices_.data() ? "" : ", ",
                    shards.device(slice.device).name());
    if (const int64_t spilled = slice.rows->spilled_bytes(); spilled > 0) {
      absl::StrAppend(&summary, " (", spilled * 100 / slice.rows->bytes(), "% in host memory)");
    }
  }
  return placement_.ok() ? summary : summary + "; it requires a GPU, so it is not served";
}

}  // namespace embedserve::server
