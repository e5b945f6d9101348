#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "proto/wire.h"
#include "server/batching/batcher.h"
#include "server/metrics/metrics.h"
#include "server/rpc/outbox.h"
#include "server/rpc/role.h"

namespace embedserve::server {

// One RPC of any method: all the state handling of gRPC's asynchronous API.
//
// On the wire every RPC is a stream in both directions, so one class serves all kinds. It also lets
// a caller's token be checked before its request is received. A call has at most one Receive and
// one Send or Finish outstanding, each of which keeps it alive.
class Call : public std::enable_shared_from_this<Call> {
 public:
  using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
  using Then = std::function<void(bool ok)>;

  // What the calls of one method are held to. Each part may be null.
  struct Rules {
    metrics::Method* counted_as = nullptr;
    Outbox* outbox = nullptr;
    kernels::Budget* memory = nullptr;  // For requests once they are parsed.
    const google::protobuf::Descriptor* request_type = nullptr;
  };

  // Runs what was waiting on a tag from the completion queue.
  static void Dispatch(void* tag, bool ok);

  // `request` asks gRPC for the next call. `then` runs when there is one, or at shutdown.
  void Accept(const std::function<void(grpc::ServerContext*, Stream*, void* tag)>& request,
              Then then);

  // Comes before the call is served.
  void Follow(const Rules& rules);
  // So does this, which gives each request the time that kTimeoutHeader names, if that is there.
  absl::Status ReadTimeout();
  // The request being served is not to be held to that time.
  void WaiveTimeout() { caller_.deadline = absl::FromChrono(context_.deadline()); }
  // Empty if the caller has sent none of this name.
  absl::string_view Header(const char* name) const;

  // `then` is told whether request() has another message. One that is too large to parse counts
  // as none, and the call's Finish then says so instead.
  void Receive(Then then);
  // For a method that takes one request. If none comes, it fails the call.
  void ReceiveOnly(std::function<void()> then);
  grpc::ByteBuffer& request() { return request_; }

  // `then` is told whether the client is still there. A reply that the outbox refuses ends the
  // call.
  void Send(WireMessage message, Then then);
  void SendLast(WireMessage message);
  void Finish(const absl::Status& status);

  const Caller& caller() const { return caller_; }

  // PERMISSION_DENIED unless the caller has the role.
  absl::Status Require(Role needed) const;

  // A request is counted at its first reply. These two are about the one being served.
  void CountAs(metrics::Method& kind) { kind_ = &kind; }
  void NoteFailure(const absl::Status& status) { failure_ = status.code(); }

  Role role = Role::kAdmin;
  // Set while a long-lived stream waits for a request. Whoever clears it decides what comes next.
  std::atomic<bool> idle = false;

 private:
  struct Pending {
    std::shared_ptr<Call> call;
    Then then;
    Outbox::Ticket ticket;
  };

  void* Expect(Pending& pending, Then then, Outbox::Ticket ticket = nullptr);
  void End(const absl::Status& status, Then then);
  absl::StatusOr<Outbox::Ticket> Admit(const WireMessage& message);
  bool ChargeRequest();
  void Count();

  grpc::ServerContext context_;
  Stream stream_{&context_};
  grpc::ByteBuffer request_;
  Caller caller_;
  absl::Duration timeout_ = absl::InfiniteDuration();  // For each request.
  Rules rules_;
  kernels::Charge parsed_;
  std::atomic<bool> too_large_ = false;
  std::atomic<metrics::Method*> kind_ = nullptr;
  std::atomic<int64_t> asked_nanos_ = 0;  // When the request came, until it is counted.
  std::atomic<absl::StatusCode> failure_ = absl::StatusCode::kOk;
  Pending incoming_;
  Pending outgoing_;
  Pending ending_;
};

using CallHandle = std::shared_ptr<Call>;

// Takes an accepted call through to its end.
using Method = std::function<void(const CallHandle&)>;

}  // namespace embedserve::server
