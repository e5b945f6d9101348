// One connection to a server.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/deadline.h"
#include "client/encoder.h"

namespace embedserve {

struct Endpoint {
  std::string address;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  std::string token;
};

using OnReply = absl::FunctionRef<absl::Status(grpc::ByteBuffer&)>;
using NextRequest = absl::FunctionRef<absl::StatusOr<Outgoing>()>;  // With null bytes at the end.

// Carries one call at a time, and does gRPC's work for it on the calling thread.
class Link {
 public:
  // `endpoint` must outlive the link, which connects on its first call.
  explicit Link(const Endpoint& endpoint);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  const Endpoint& endpoint() const { return endpoint_; }

  // One request and its reply on a long-lived stream, which is opened anew after a failure.
  // `method` must always be the same. The server is told of the timeout.
  absl::Status Exchange(const std::string& method, const grpc::ByteBuffer& request,
                        Deadline& deadline, OnReply on_reply);
  // Its two halves, between which the thread may use other links.
  void Post(const std::string& method, const grpc::ByteBuffer& request, const Deadline& deadline);
  absl::Status Collect(Deadline& deadline, OnReply on_reply);

  // A call of its own, with one request and any number of replies.
  absl::Status Call(const std::string& method, const grpc::ByteBuffer& request, Deadline& deadline,
                    OnReply on_reply);

  // A call of its own, with the requests that `next` gives until it gives none, and one reply.
  // They must lend nothing, as gRPC may keep one until the call is over.
  absl::Status Upload(const std::string& method, NextRequest next, Deadline& deadline,
                      OnReply on_reply);

  // Drops `request`, and keeps gRPC working until it has let go of the caller's memory.
  void Release(Outgoing& request);

 private:
  class Stream;

  const Endpoint& endpoint_;
  grpc::CompletionQueue queue_;
  grpc::GenericStub stub_;
  std::unique_ptr<Stream> exchange_;
};

}  // namespace embedserve
