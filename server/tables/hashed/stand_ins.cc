#include "server/tables/hashed/stand_ins.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve::server {

using kernels::kNone;

absl::Status StandIns::Place(const Table& table, const Ids& ids, FirstValue start) {
  const Directory& directory = table.directory();
  const Layout& layout = table.layout();
  slices_.resize(layout.slices());
  std::vector<uint32_t> taken(layout.partitions());
  absl::flat_hash_map<int64_t, uint32_t> placed;
  for (size_t i = 0; i < ids.keys.size(); ++i) {
    const int64_t key = ids.keys[i];
    if (ids.positions[i] != kNone || table.IsPadding(key)) continue;
    // One row of zeros serves a whole slice.
    const bool zeros = start == FirstValue::kZeros;
    const uint32_t partition = directory.PartitionOf(key) % (zeros ? layout.slices() : kNone);
    const auto [entry, is_new] = placed.try_emplace(zeros ? partition : key);
    if (is_new) {
      const int64_t beyond = int64_t{taken[partition]++} * layout.partitions() + partition;
      RETURN_IF_ERROR(CheckLimit("missing keys", beyond, kNone - 1 - directory.capacity()));
      entry->second = directory.capacity() + beyond;
      const auto [slice, slot] = layout.PlaceOf(beyond);
      slices_[slice].slots.push_back(slot);
      slices_[slice].keys.push_back(key);
    }
    ids.positions[i] = entry->second;
  }
  return absl::OkStatus();
}

absl::Status StandIns::Make(const Table& table, const Ids& ids, FirstValue start,
                            const Round& round) {
  if (std::ranges::count(ids.positions, kNone) == 0) return absl::OkStatus();
  RETURN_IF_ERROR(Place(table, ids, start));
  for (uint32_t index = 0; index < slices_.size(); ++index) {
    Slice& slice = slices_[index];
    if (slice.slots.empty()) continue;
    kernels::FillJob job = table.FillOf(index, start);
    job.table = table.shape();
    job.table.slots = std::ranges::max(slice.slots) + 1;
    job.table.state_width = 0;
    const int64_t bytes = job.table.slots * job.table.RowBytes();
    ASSIGN_OR_RETURN(slice.charge, round.shards.request_budget()->Take(bytes));
    const int device = table.slices()[index].device;
    ASSIGN_OR_RETURN(slice.memory, round.shards.device(device).AllocateScratch(bytes));
    job.table.rows = slice.memory.get();
    job.slots = slice.slots;
    job.keys = slice.keys.data();
    round.jobs[device].fills.push_back(job);
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
