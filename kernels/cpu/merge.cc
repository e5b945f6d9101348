#include "kernels/cpu/merge.h"

#include <utility>

#include "kernels/cpu/grouping.h"
#include "kernels/cpu/kernels.h"

namespace embedserve::kernels::cpu {

absl::StatusOr<MergedGradients> MergeGradients(const UpdateJob& job, Device& device) {
  const absl::StatusOr<Memory> room = device.AllocateHost(GroupingRoom({&job, 1}));
  if (!room.ok()) return room.status();
  ThreadPool caller(1);
  const Grouped grouped = GroupByRow({&job, 1}, room->get(), caller).front();

  MergedGradients merged;
  for (const Contribution& each : grouped.all) {
    if (merged.slots.empty() || merged.slots.back() != each.slot) merged.slots.push_back(each.slot);
  }
  absl::StatusOr<Memory> sums =
      device.AllocateHost(merged.slots.size() * job.table.dim * sizeof(float));
  if (!sums.ok()) return sums.status();
  merged.sums = *std::move(sums);
  SumRows(job, grouped, reinterpret_cast<float*>(merged.sums.get()));
  return merged;
}

}  // namespace embedserve::kernels::cpu
