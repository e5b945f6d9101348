#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embedserve/v1/service.pb.h"
#include "server/batching/batcher.h"
#include "server/batching/staging.h"
#include "server/tables/catalog.h"
#include "server/tables/mutation.h"
#include "server/tables/read.h"

namespace embedserve::server {

// The server less its transport: the tables, and the queues in front of them. Thread-safe.
class Engine {
 public:
  using Done = std::function<void(absl::Status)>;

  static absl::StatusOr<std::unique_ptr<Engine>> Open(Shards shards, const BatcherOptions& reads);

  const Catalog& catalog() const { return catalog_; }
  Staging& staging() { return staging_; }

  // As Batcher::Submit.
  void Submit(Read& read, const Caller& caller, Done done);
  void Submit(Mutation& mutation, const Caller& caller, Done done);

  // The most threads that can be held inside Submit at once.
  int lanes() const { return static_cast<int>(readers_.size()) + 1; }

  v1::GetStatusResponse Status() const;

 private:
  Engine(Shards shards, const BatcherOptions& reads);

  const absl::Time started_ = absl::Now();
  Catalog catalog_;
  Staging staging_;
  std::vector<Reader> readers_;
  Lanes write_lanes_;
  Batcher<Read> reads_;
  Batcher<Mutation> writes_;
};

}  // namespace embedserve::server
