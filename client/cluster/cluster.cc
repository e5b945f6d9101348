#include "client/cluster/cluster.h"

#include <string>
#include <utility>
#include <vector>

#include "proto/status.h"

namespace embedserve {
namespace {

constexpr Method kGetMap = {"/embedserve.v1.ClusterService/GetMap", Method::kAttempt};

// A server that is silent for this long is passed over, and each is then given twice as long.
constexpr absl::Duration kFirstPatience = absl::Milliseconds(400);
constexpr absl::Duration kMostPatience = absl::Seconds(4);

}  // namespace

MapHandle Cluster::Current() {
  const absl::ReaderMutexLock lock(&mutex_);
  return map_;
}

absl::StatusOr<MapHandle> Cluster::Refresh(Deadline& deadline) {
  v1::GetMapRequest request;
  request.set_version(Current()->version());
  v1::GetMapResponse reply;
  absl::Status status;
  absl::Duration patience = kFirstPatience;
  // One more than there are servers, as a pooled link may have died while idle.
  for (int left = transport_.choices() + 1; left > 0;) {
    Deadline own = deadline.WithHook([&] { return !deadline.Check().ok(); });
    own.LimitAttempt(patience);
    status = transport_.Send(kGetMap, Encode(request), own, [&](grpc::ByteBuffer& bytes) {
      return ParseMessage(bytes, reply) ? absl::OkStatus()
                                        : absl::InternalError("the map is malformed");
    });
    if (!IsLost(status)) break;
    RETURN_IF_ERROR(deadline.Check());
    if (own.attempt_timed_out() && patience < kMostPatience) {
      patience *= 2;
    } else {
      --left;
    }
  }
  RETURN_IF_ERROR(status);
  const absl::MutexLock lock(&mutex_);
  if (reply.map().version() > map_->version()) {
    map_ = std::make_shared<v1::ClusterMap>(std::move(*reply.mutable_map()));
    transport_.SetAlternatives(
        std::vector<std::string>(map_->servers().begin(), map_->servers().end()));
  }
  return map_;
}

absl::StatusOr<Router*> Cluster::Ready(Deadline& deadline) {
  if (Current()->routes().empty()) {
    RETURN_IF_ERROR(transport_.Retry(deadline, [&] { return Refresh(deadline).status(); }));
    if (Current()->routes().empty()) return absl::InternalError("the cluster's map has no cells");
  }
  if (doubts_ && doubts_.exchange(false)) Refresh(deadline).IgnoreError();
  return &router_;
}

}  // namespace embedserve
