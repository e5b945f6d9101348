#pragma once

#include <grpcpp/server_context.h>

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kernels/budget.h"
#include "server/batching/chores.h"

namespace embedserve::server {

// The replies that wait for their readers. Thread-safe.
//
// They are charged to the requests' budget. So that half of it is left for others, one connection
// may hold no more, and when several do so together the slow among them are cut off.
class Outbox {
 public:
  // Held until the reply has left.
  using Ticket = std::shared_ptr<void>;

  // No reply waits longer than `timeout`.
  Outbox(std::shared_ptr<kernels::Budget> memory, absl::Duration timeout);

  // `context` and the outbox must outlive the ticket.
  absl::StatusOr<Ticket> Admit(grpc::ServerContext& context, int64_t bytes);

 private:
  struct Reply {
    grpc::ServerContext* context;  // Null once it is settled.
    std::string connection;
    int64_t bytes;
    absl::Time since;
    kernels::Charge charge;
  };

  void Settle(Reply& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CutOffSlowReaders();

  const std::shared_ptr<kernels::Budget> memory_;
  const absl::Duration timeout_;
  absl::Mutex mutex_;
  std::list<Reply> replies_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<std::string, int64_t> bytes_by_connection_ ABSL_GUARDED_BY(mutex_);
  Chores sweeper_;
};

}  // namespace embedserve::server
