#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embedserve/v1/service.pb.h"
#include "server/batching/batcher.h"
#include "server/batching/chores.h"
#include "server/batching/staging.h"
#include "server/storage/store.h"
#include "server/tables/catalog.h"
#include "server/tables/mutation.h"
#include "server/tables/read.h"

namespace embedserve::server {

// The server less its transport: the tables, their store, and the queues in front. Thread-safe.
class Engine {
 public:
  using Done = std::function<void(absl::Status)>;

  static absl::StatusOr<std::unique_ptr<Engine>> Open(Shards shards, BatcherOptions reads,
                                                      StoreOptions storage);

  const Catalog& catalog() const { return catalog_; }
  const Store& store() const { return *store_; }
  Store& store() { return *store_; }  // For what is thread-safe in it.
  Staging& staging() { return staging_; }

  // As Batcher::Submit.
  void Submit(Read& read, const Caller& caller, Done done);
  void Submit(Mutation& mutation, const Caller& caller, Done done);

  // The same, but waits.
  absl::Status Run(Mutation& mutation);

  absl::Status ScreenRead(const Caller& caller) { return reads_.Screen(caller); }

  // The three calls of a staged step. `caller` must last until `done`.
  absl::Status Stage(std::shared_ptr<const Gradients> piece);
  void Measure(const v1::MeasureStepRequest& request, Staging::Done done);
  void Commit(const Staging::Vote& request, const Caller& caller, Staging::Done done);
  // The last part of Measure.
  absl::StatusOr<double> Norm(std::span<const Share> shares, double p) const;

  // Runs slow work on the store, one piece at a time, on a thread of its own.
  void WithStore(std::function<void(Store&)> work);

  // The same, but waits.
  absl::Status RunWithStore(absl::FunctionRef<absl::Status(Store&)> work);

  // Runs other slow work, likewise.
  void InBackground(std::function<void()> work) { background_.Post(std::move(work)); }

  // The most threads that can be held inside Submit at once.
  int lanes() const { return static_cast<int>(readers_.size()) + kWriteLanes; }

  // Of a server that has these engines.
  static v1::GetStatusResponse Status(const Shards& shards, std::span<const Engine* const> engines);

  // Not OK once a device has failed, or a write has been applied in part. Nothing is lost, but only
  // a new process can serve the tables again.
  absl::Status Health() const;

  // Ends the waits for other ranks now, and any snapshot at `deadline`.
  void Drain(absl::Time deadline);
  // Makes every write durable. Nothing may be submitted from then on.
  absl::Status Close();

  // Waits for any checkpoint, and starts no other for this long.
  void PutOffCheckpoint(absl::Duration delay);

  // Set these two before serving.
  static inline std::string gpu_failure;       // What this process was started to recover from.
  std::function<void()> before_delay = [] {};  // As for Reader::Run.

 private:
  static constexpr int kWriteLanes = 2;  // One group syncs while another is applied.

  Engine(Shards shards, const BatcherOptions& reads);

  void CheckpointIfDue();
  void ExpireKeys();

  Catalog catalog_;
  std::unique_ptr<Store> store_;
  Staging staging_;
  std::vector<Reader> readers_;
  Batcher<Read> reads_;
  Batcher<Mutation> writes_;
  absl::Time next_checkpoint_ = absl::InfinitePast();  // Later after a failure.
  std::atomic<bool> closing_ = false;
  std::optional<Chores> store_work_;
  std::optional<Chores> log_syncs_;
  std::optional<Chores> step_expiry_;
  std::optional<Chores> key_expiry_;
  Lanes promoting_;
  std::optional<Chores> promotion_;
  Chores background_;
};

}  // namespace embedserve::server
