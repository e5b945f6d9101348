#include "server/rpc/outbox.h"

#include <spdlog/spdlog.h>

#include <map>
#include <utility>

#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/metrics/metrics.h"

namespace embedserve::server {
namespace {

// A smaller reply costs about what its call does, and a connection has only so many calls.
constexpr int64_t kChargedFromBytes = 16 << 10;

// How long a reply may wait while memory is short.
absl::Duration FairTime(int64_t bytes) {
  constexpr double kBytesPerSecond = 50e6;
  return absl::Seconds(1 + static_cast<double>(bytes) / kBytesPerSecond);
}

}  // namespace

Outbox::Outbox(std::shared_ptr<kernels::Budget> memory, absl::Duration timeout)
    : memory_(std::move(memory)),
      timeout_(timeout),
      sweeper_(absl::Milliseconds(100), [this] { CutOffSlowReaders(); }) {}

absl::StatusOr<Outbox::Ticket> Outbox::Admit(grpc::ServerContext& context, int64_t bytes) {
  if (bytes < kChargedFromBytes) return Ticket();
  absl::StatusOr<kernels::Charge> charge = memory_->Take(bytes);
  RETURN_IF_ERROR(Prefixed(charge.status(), "there is no room for the reply: "));
  std::string connection = context.peer();

  const absl::MutexLock lock(&mutex_);
  int64_t& held = bytes_by_connection_[connection];
  if (held > 0 && held + bytes > memory_->limit() / 2) {
    return Exhausted(kernels::DescribeBytes(held),
                     " of replies wait for this connection to read them; retry later");
  }
  held += bytes;
  bytes_ += bytes;
  const auto reply = replies_.insert(
      replies_.end(), {&context, std::move(connection), bytes, absl::Now(), *std::move(charge)});
  return Ticket(&*reply, [this, reply](void* /*reply*/) {
    const absl::MutexLock leaving(&mutex_);
    if (reply->context != nullptr) Settle(*reply);
    replies_.erase(reply);
  });
}

void Outbox::Settle(Reply& reply) {
  reply.context = nullptr;
  reply.charge = {};
  bytes_ -= reply.bytes;
  const auto held = bytes_by_connection_.find(reply.connection);
  held->second -= reply.bytes;
  if (held->second == 0) bytes_by_connection_.erase(held);
}

// gRPC drops a cancelled reply at once, but may not say so until its connection moves again.
void Outbox::CutOffSlowReaders() {
  std::map<std::string, int> calls_by_connection;
  {
    const absl::Time now = absl::Now();
    const absl::MutexLock lock(&mutex_);
    for (Reply& reply : replies_) {
      const bool in_the_way =
          bytes_ > memory_->limit() / 2 && now - reply.since > FairTime(reply.bytes);
      if (reply.context == nullptr || (!in_the_way && now - reply.since < timeout_)) continue;
      metrics::CountReaderCutOff();
      ++calls_by_connection[reply.connection];
      reply.context->TryCancel();
      Settle(reply);
    }
  }
  for (const auto& [connection, calls] : calls_by_connection) {
    spdlog::warn("cut off {} calls from {}, which is not reading its replies", calls, connection);
  }
}

}  // namespace embedserve::server
