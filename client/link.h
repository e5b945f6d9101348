// One connection to a server.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "client/deadline.h"

namespace embedserve {

struct Endpoint {
  std::string address;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  std::string token;
};

using OnReply = absl::FunctionRef<absl::Status(grpc::ByteBuffer&)>;

// Carries one call at a time, and does gRPC's work for it on the calling thread.
class Link {
 public:
  // `endpoint` must outlive the link, which connects on its first call.
  explicit Link(const Endpoint& endpoint);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // One request and its reply on the Exchange stream, which is opened anew after a failure.
  absl::Status Exchange(const grpc::ByteBuffer& request, Deadline& deadline, OnReply on_reply);

  // A call of its own, with one request and any number of replies.
  absl::Status Call(const std::string& method, const grpc::ByteBuffer& request, Deadline& deadline,
                    OnReply on_reply);

  // Keeps gRPC working until `event`.
  void PollUntil(const absl::Notification& event);

  // How long ago the Exchange stream, or else the connection, was last seen to work. Nothing if
  // the link is new.
  std::optional<absl::Duration> IdleFor(bool exchange) const;

 private:
  class Stream;

  const Endpoint& endpoint_;
  grpc::CompletionQueue queue_;
  grpc::GenericStub stub_;
  std::unique_ptr<Stream> exchange_;
  std::optional<absl::Duration> last_used_;
  absl::Duration last_exchange_;
};

}  // namespace embedserve
