#include "server/batching/engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>
#include <future>
#include <string>
#include <utility>

#include "proto/status.h"
#include "server/tables/hashed/erase.h"
#include "server/tables/push.h"

namespace embedserve::server {
namespace {

const absl::Time kStarted = absl::Now();

std::vector<Share> SharesOf(std::span<const Staging::Ballot> ballots) {
  std::vector<Share> shares;
  for (const auto& [vote, pieces] : ballots) {
    Share& share = shares.emplace_back(Share{.commit = vote});
    for (const Staging::Piece& piece : pieces) share.pieces.push_back(piece.gradients);
  }
  return shares;
}

}  // namespace

Engine::Engine(Shards shards, const BatcherOptions& reads)
    : catalog_(std::move(shards)),
      staging_(2 * reads.max_queue_bytes, reads.memory),
      reads_(reads, [this](int lane, auto batch,
                           auto statuses) { readers_[lane].Run(batch, statuses, before_delay); }),
      writes_({.lanes = kWriteLanes,
               .max_batch_size = 64,
               .max_queue_bytes = reads.max_queue_bytes,
               .memory = reads.memory,
               .counted_as = metrics::Queue::kWrites},
              [this](int /*lane*/, auto batch, auto statuses) {
                store_->writer().Run(batch, statuses);
              }) {}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Open(Shards shards, BatcherOptions reads,
                                                     StoreOptions storage) {
  reads.memory = shards.request_budget();
  std::unique_ptr<Engine> engine(new Engine(std::move(shards), reads));
  for (int i = 0; i < reads.lanes; ++i) {
    ASSIGN_OR_RETURN(Lanes lanes, Lanes::Open(engine->catalog_.shards()));
    engine->readers_.emplace_back(engine->catalog_, std::move(lanes));
  }
  Engine* self = engine.get();
  storage.on_restore = [self, also = storage.on_restore] {
    also();
    self->staging_.AbortAll(Restored());
  };
  ASSIGN_OR_RETURN(self->store_, Store::Open(storage, self->catalog_));
  self->store_work_.emplace(absl::Milliseconds(100), [self] { self->CheckpointIfDue(); });
  self->step_expiry_.emplace(absl::Milliseconds(100),
                             [self] { self->staging_.Expire(absl::Now()); });
  self->key_expiry_.emplace(absl::Milliseconds(100), [self] { self->ExpireKeys(); });
  if (self->catalog_.shards().has_gpu()) {
    ASSIGN_OR_RETURN(self->promoting_, Lanes::Open(self->catalog_.shards()));
    // A lack of memory only puts it off, and any other failure shows in Health.
    self->promotion_.emplace(absl::Milliseconds(100), [self] {
      self->catalog_.PromoteHotRows(self->promoting_).IgnoreError();
    });
  }
  if (storage.durability == Durability::kProcess) {
    self->log_syncs_.emplace(absl::Seconds(1), [self] { self->store_->SyncLog().IgnoreError(); });
  }
  return engine;
}

void Engine::Submit(Read& read, const Caller& caller, Done done) {
  reads_.Submit(read, caller, std::move(done));
}

void Engine::Submit(Mutation& mutation, const Caller& caller, Done done) {
  mutation.still_wanted = [&caller] { return caller.Check(absl::Now()); };
  writes_.Submit(mutation, caller, std::move(done));
}

absl::Status Engine::Run(Mutation& mutation) {
  const Caller caller;
  const auto done = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = done->get_future();
  Submit(mutation, caller, [done](const absl::Status& status) { done->set_value(status); });
  return result.get();
}

absl::Status Engine::Stage(std::shared_ptr<const Gradients> piece) {
  if (piece->request().has_learning_rate()) {
    return Invalid("a piece has no learning_rate: give it to CommitStep");
  }
  const v1::Piece name = piece->request().piece();
  return staging_.Add(name, {std::move(piece)}, absl::Now());
}

void Engine::Measure(const v1::MeasureStepRequest& request, Staging::Done done) {
  const absl::StatusOr<Staging::Vote> vote = Staging::VoteOf(request);
  if (!vote.ok()) return done(vote.status());
  const auto ballots =
      staging_.Join(Staging::Purpose::kMeasure, *vote, std::move(done), absl::Now());
  if (!ballots) return;
  const absl::StatusOr<double> norm = Norm(SharesOf(*ballots), NormType(request));
  absl::StatusOr<Staging::Outcome> outcome = Staging::Outcome{.norm = norm.value_or(0)};
  if (!norm.ok()) outcome = norm.status();
  staging_.Settle(Staging::Purpose::kMeasure, request.step_id(), outcome);
}

absl::StatusOr<double> Engine::Norm(std::span<const Share> shares, double p) const {
  ASSIGN_OR_RETURN(const Step step, Step::Gather(shares, catalog_.shards()));
  return step.Norm(p, catalog_.shards().host());
}

void Engine::Commit(const Staging::Vote& request, const Caller& caller, Staging::Done done) {
  const uint64_t step_id = request->step_id();
  if (request->has_write_id()) {
    // The ledger has a write from the moment it is logged; until it is applied, so has the staging.
    const absl::StatusOr<std::optional<int64_t>> applied = store_->Recall(request->write_id());
    if (!applied.ok()) return done(applied.status());
    if (*applied && !staging_.IsCommitting(step_id)) {
      return done(Staging::Outcome{.saturated = **applied});
    }
  }
  const auto ballots =
      staging_.Join(Staging::Purpose::kCommit, request, std::move(done), absl::Now());
  if (!ballots) return;

  // One rank's deadline must not undo the step of the others.
  static const Caller kEveryRank;
  const Caller& owner = ballots->size() == 1 ? caller : kEveryRank;
  absl::StatusOr<std::unique_ptr<Push>> prepared = Push::Prepare(SharesOf(*ballots), catalog_);
  if (!prepared.ok()) return staging_.Settle(Staging::Purpose::kCommit, step_id, prepared.status());
  const std::shared_ptr<Push> push = *std::move(prepared);
  Submit(*push, owner, [this, push, step_id](const absl::Status& status) {
    absl::StatusOr<Staging::Outcome> outcome = Staging::Outcome{.saturated = push->saturated};
    if (!status.ok()) outcome = status;
    staging_.Settle(Staging::Purpose::kCommit, step_id, outcome);
  });
}

void Engine::WithStore(std::function<void(Store&)> work) {
  store_work_->Post([this, work = std::move(work)] {
    work(*store_);
    store_->Tidy();
  });
}

absl::Status Engine::RunWithStore(absl::FunctionRef<absl::Status(Store&)> work) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = done->get_future();
  WithStore([done, work](Store& store) { done->set_value(work(store)); });
  return result.get();
}

void Engine::PutOffCheckpoint(absl::Duration delay) {
  const auto put_off = [&](Store& /*store*/) {
    next_checkpoint_ = absl::Now() + delay;
    return absl::OkStatus();
  };
  RunWithStore(put_off).IgnoreError();
}

void Engine::CheckpointIfDue() {
  store_->Tidy();  // A backlog may have kept it from that.
  if (absl::Now() < next_checkpoint_ || !store_->CheckpointIsDue(absl::Now())) return;
  const absl::Status status = store_->Checkpoint();
  if (status.ok()) return;
  spdlog::error("a checkpoint failed: {}", std::string(status.message()));
  next_checkpoint_ = absl::Now() + absl::Minutes(1);
}

// The records of a round share a sync. Each round has twice as many as the last, so it catches up
// with any writers. What is refused, as when the disk is full, is tried again next time.
void Engine::ExpireKeys() {
  const absl::Time start = absl::Now();
  for (int each = 1; !closing_; each = std::min(2 * each, 1024)) {
    std::deque<format::Expire> records;
    std::vector<std::unique_ptr<Erase>> erases;
    std::vector<Mutation*> mutations;
    for (const TableHandle& table : catalog_.List()) {
      const v1::Table& definition = table->definition();
      const absl::Duration ttl = absl::Seconds(definition.ttl_seconds());
      if (!definition.has_ttl_seconds() ||
          table->directory().oldest_stamp >= absl::ToUnixMicros(start - ttl))
        continue;
      format::Expire& record = records.emplace_back();
      record.set_table(definition.name());
      record.set_before(absl::ToUnixMicros(absl::Now() - ttl));
      for (int i = 0; i < each; ++i) {
        mutations.push_back(
            erases.emplace_back(Erase::Expired(table, record.before(), record)).get());
      }
    }
    std::vector<absl::Status> statuses(mutations.size());
    store_->writer().Run(mutations, statuses);
    if (std::ranges::none_of(statuses, &absl::Status::ok)) return;
  }
}

absl::Status Engine::Health() const {
  RETURN_IF_ERROR(catalog_.shards().Health());
  return catalog_.failure();
}

v1::GetStatusResponse Engine::Status(const Shards& shards, std::span<const Engine* const> engines) {
  v1::GetStatusResponse status;
  status.set_version(EMBEDSERVE_VERSION);
  status.set_uptime_seconds(absl::ToInt64Seconds(absl::Now() - kStarted));
  std::vector<int64_t> load(shards.size());
  for (const Engine* engine : engines) {
    const std::vector<TableHandle> tables = engine->catalog_.List();
    for (const TableHandle& table : tables) table->AddBytesTo(load);
    status.set_tables(status.tables() + std::ssize(tables));
    status.set_reads(status.reads() + engine->reads_.requests());
    status.set_read_batches(status.read_batches() + engine->reads_.batches());
    status.set_writes(status.writes() + engine->writes_.requests());
    engine->store_->Describe(status);
  }
  for (int index = 0; index < shards.size(); ++index) {
    const kernels::Device& device = shards.device(shards.DeviceOf(index));
    v1::GetStatusResponse::Shard& shard = *status.add_shards();
    shard.set_device(device.name());
    shard.set_description(device.description());
    shard.set_table_bytes(load[index]);
    shard.set_free_bytes(device.FreeBytes());
  }
  status.set_host_used_bytes(shards.host_budget()->used());
  status.set_host_free_bytes(shards.host_budget()->free());
  status.set_gpu_failure(gpu_failure);
  return status;
}

void Engine::Drain(absl::Time deadline) {
  staging_.Close();
  store_->SetDeadline(deadline);
}

absl::Status Engine::Close() {
  store_->SetDeadline(absl::InfinitePast());
  store_work_.reset();
  closing_ = true;
  key_expiry_.reset();
  return store_->Close();
}

}  // namespace embedserve::server
