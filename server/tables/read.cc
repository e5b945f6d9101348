#include "server/tables/read.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "proto/status.h"

namespace embedserve::server {

Reader::Reader(const Catalog& catalog, Lanes lanes)
    : catalog_(catalog), lanes_(std::move(lanes)), jobs_(lanes_.size()) {}

void Reader::Run(std::span<Read* const> reads, std::span<absl::Status> statuses,
                 const std::function<void()>& before_delay) {
  constexpr int64_t kQuickWork = 4 << 20;
  int64_t work = 0;
  for (const Read* read : reads) work += read->work();

  std::vector<size_t> waiting(reads.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  if (work > kQuickWork || !catalog_.contents().ReaderTryLock()) {
    before_delay();
    catalog_.contents().ReaderLock();
  }
  const absl::Cleanup unlock = [this] { catalog_.contents().ReaderUnlock(); };
  if (const absl::Status failure = catalog_.failure(); !failure.ok()) {
    std::ranges::fill(statuses, failure);
    return;
  }
  while (!waiting.empty()) {
    for (Jobs& jobs : jobs_) {
      jobs.lookups.clear();  // Keeps its capacity for the next batch.
      jobs = {.lookups = std::move(jobs.lookups)};
    }
    std::erase_if(waiting, [&](size_t i) {
      const absl::StatusOr<Read::State> state = reads[i]->Advance({catalog_.shards(), jobs_});
      statuses[i] = state.status();
      return state.value_or(Read::State::kDone) == Read::State::kDone;
    });
    if (waiting.empty()) return;
    if (const absl::Status status = RunRound(); !status.ok()) {
      for (const size_t i : waiting) statuses[i] = status;
      return;
    }
  }
}

absl::Status Reader::RunRound() {
  {
    std::optional<absl::ReaderMutexLock> unmasked;
    if (std::ranges::any_of(jobs_, [](const Jobs& j) {
          return j.draws.size() + j.scores.size() + j.copies.size();
        })) {
      unmasked.emplace(&catalog_.masks());
      RETURN_IF_ERROR(catalog_.failure());
    }
    for (int device = 0; device < lanes_.size(); ++device) {
      const Jobs& jobs = jobs_[device];
      if (!jobs.fills.empty()) lanes_[device].Fill(jobs.fills);
      if (!jobs.lookups.empty()) lanes_[device].Lookup(jobs.lookups);
      if (!jobs.builds.empty()) lanes_[device].Build(jobs.builds);
      if (!jobs.draws.empty()) lanes_[device].Draw(jobs.draws);
      if (!jobs.scores.empty()) lanes_[device].Score(jobs.scores);
      for (const kernels::CopyJob& copy : jobs.copies) lanes_[device].CopyOut(copy);
    }
    RETURN_IF_ERROR(lanes_.Wait());
  }
  for (int device = 0; device < lanes_.size(); ++device) {
    for (const Jobs::Masked& masked : jobs_[device].masked) {
      RETURN_IF_ERROR(DrawMasked(lanes_[device], masked));
    }
  }
  return absl::OkStatus();
}

// A tree's sums depend on its weights alone, so putting those back restores every bit.
absl::Status Reader::DrawMasked(kernels::Lane& lane, const Jobs::Masked& masked) {
  std::vector<kernels::ReweighJob> restores = masked.masks;
  for (kernels::ReweighJob& job : restores) job.weights = std::exchange(job.previous, nullptr);

  const absl::MutexLock lock(&catalog_.masks());
  lane.Reweigh(masked.masks);
  RETURN_IF_ERROR(lane.Wait());
  if (!masked.draws.empty()) lane.Draw(masked.draws);
  for (const kernels::CopyJob& copy : masked.copies) lane.CopyOut(copy);
  absl::Status drawn = lane.Wait();
  lane.Reweigh(restores);
  if (const absl::Status restored = lane.Wait(); !restored.ok()) catalog_.Fail(restored);
  RETURN_IF_ERROR(catalog_.failure());
  return drawn;
}

}  // namespace embedserve::server
