// Requests that change nothing, and how many of them run together.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/jobs.h"
#include "server/tables/catalog.h"
#include "server/tables/shards.h"

namespace embedserve::server {

// The jobs of many reads for one device, each kind of which is launched once, in this order.
struct Jobs {
  // Draws made while some weights of their trees, all different, are held at zero.
  struct Masked {
    std::vector<kernels::ReweighJob> masks;  // With room for the previous weights.
    std::vector<kernels::DrawJob> draws;
    std::vector<kernels::CopyJob> copies;  // Of the trees' sums.
  };

  std::vector<kernels::FillJob> fills;
  std::vector<kernels::LookupJob> lookups;
  std::vector<kernels::BuildJob> builds;
  std::vector<kernels::DrawJob> draws;
  std::vector<kernels::ScoreJob> scores;
  std::vector<kernels::CopyJob> copies;  // Of sampling weights and their sums.
  std::vector<Masked> masked;
};

// What a batch of reads asks of the devices at one time.
struct Round {
  const Shards& shards;
  std::span<Jobs> jobs;  // By device.
};

// A checked request, which takes one or more rounds.
class Read {
 public:
  enum class State : uint8_t { kWaiting, kDone };

  virtual ~Read() = default;

  // The memory that it holds and will need.
  virtual int64_t bytes() const = 0;

  // The memory that it goes through, as a measure of how long it takes.
  virtual int64_t work() const { return bytes(); }

  // Uses the results of the last round. Then it is done, or adds jobs to this one and waits.
  // It must stay alive for any jobs that it has added, even if it fails.
  virtual absl::StatusOr<State> Advance(const Round& round) = 0;
};

// Runs batches of reads, for one thread at a time.
class Reader {
 public:
  Reader(const Catalog& catalog, Lanes lanes);

  // Sets each read's status. No write is applied in the meantime. It calls `before_delay` before it
  // waits for a write or does more than a moment's work.
  void Run(std::span<Read* const> reads, std::span<absl::Status> statuses,
           const std::function<void()>& before_delay);

 private:
  absl::Status RunRound();
  absl::Status DrawMasked(kernels::Lane& lane, const Jobs::Masked& masked);

  const Catalog& catalog_;
  Lanes lanes_;
  std::vector<Jobs> jobs_;
};

}  // namespace embedserve::server
