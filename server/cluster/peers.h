#pragma once

#include <map>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/transport.h"
#include "peer.pb.h"
#include "proto/status.h"

namespace embedserve::server {

// Connections to the other servers' PeerService. Thread-safe.
class Peers {
 public:
  explicit Peers(ClientOptions options) : options_(std::move(options)) {}

  // One attempt. `request` is a peer::Request. Every failure is UNAVAILABLE.
  absl::StatusOr<peer::Response> Ask(const std::string& address, WireMessage request,
                                     Deadline& deadline) {
    peer::Response response;
    const absl::Status status = To(address).Send(
        {"/embedserve.peer.PeerService/Ask", embedserve::Method::kAttempt, /*on_stream=*/true},
        Outgoing{std::make_unique<grpc::ByteBuffer>(std::move(request).Finish())}, deadline,
        [&](grpc::ByteBuffer& bytes) {
          return ParseMessage(bytes, response) ? absl::OkStatus() : Invalid("a damaged answer");
        });
    if (!status.ok()) return absl::UnavailableError(status.message());
    return response;
  }

 private:
  Transport& To(const std::string& address) {
    const absl::MutexLock lock(&mutex_);
    return transports_.try_emplace(address, address, options_).first->second;
  }

  const ClientOptions options_;
  absl::Mutex mutex_;
  std::map<std::string, Transport> transports_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
