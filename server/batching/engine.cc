#include "server/batching/engine.h"

#include <utility>

#include "proto/status.h"

namespace embedserve::server {

Engine::Engine(Shards shards, const BatcherOptions& reads)
    : catalog_(std::move(shards)),
      staging_(2 * reads.max_queue_bytes),
      reads_(reads,
             [this](int lane, auto batch, auto statuses) { readers_[lane].Run(batch, statuses); }),
      writes_({.max_batch_size = 1, .max_queue_bytes = reads.max_queue_bytes},
              [this](int /*lane*/, auto batch, auto statuses) {
                statuses[0] = Mutate(*batch[0], catalog_, write_lanes_);
              }) {}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Open(Shards shards, const BatcherOptions& reads) {
  std::unique_ptr<Engine> engine(new Engine(std::move(shards), reads));
  for (int i = 0; i < reads.lanes; ++i) {
    ASSIGN_OR_RETURN(Lanes lanes, Lanes::Open(engine->catalog_.shards()));
    engine->readers_.emplace_back(engine->catalog_, std::move(lanes));
  }
  ASSIGN_OR_RETURN(engine->write_lanes_, Lanes::Open(engine->catalog_.shards()));
  return engine;
}

void Engine::Submit(Read& read, const Caller& caller, Done done) {
  reads_.Submit(read, caller, std::move(done));
}

void Engine::Submit(Mutation& mutation, const Caller& caller, Done done) {
  writes_.Submit(mutation, caller, std::move(done));
}

v1::GetStatusResponse Engine::Status() const {
  v1::GetStatusResponse status;
  status.set_version(EMBEDSERVE_VERSION);
  status.set_uptime_seconds(absl::ToInt64Seconds(absl::Now() - started_));
  const Shards& shards = catalog_.shards();
  const std::vector<int64_t> load = catalog_.Load();
  for (int index = 0; index < shards.size(); ++index) {
    const kernels::Device& device = shards.device(shards.DeviceOf(index));
    v1::GetStatusResponse::Shard& shard = *status.add_shards();
    shard.set_device(device.name());
    shard.set_description(device.description());
    shard.set_table_bytes(load[index]);
    shard.set_free_bytes(device.FreeBytes());
  }
  status.set_tables(std::ssize(catalog_.List()));
  status.set_reads(reads_.requests());
  status.set_read_batches(reads_.batches());
  status.set_writes(writes_.requests());
  return status;
}

}  // namespace embedserve::server
