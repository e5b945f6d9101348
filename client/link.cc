#include "client/link.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <string>
#include <utility>

#include "proto/overload.h"
#include "proto/status.h"
#include "proto/wire.h"

namespace embedserve {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Else all links would share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Transport decides what is sent again.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A server may come back under its name with another IP address.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMillis);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(endpoint.address, endpoint.credentials, arguments);
}

gpr_timespec FromNow(absl::Duration duration) {
  const timespec span = absl::ToTimespec(duration);
  return {span.tv_sec, static_cast<int32_t>(span.tv_nsec), GPR_TIMESPAN};
}

// A timeout so long would shed nothing that matters, and is not told to the server.
constexpr absl::Duration kLongTimeout = absl::Minutes(1);

}  // namespace

// One gRPC call, which is cancelled when a deadline passes. Between uses of it, no operation is
// pending on the link's queue.
class Link::Stream {
 public:
  Stream(Link& link, const std::string& method, absl::Duration timeout = kLongTimeout)
      : queue_(link.queue_), timeout_(std::min(timeout, kLongTimeout)) {
    if (timeout < kLongTimeout) {
      const int64_t millis = absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1)));
      context_.AddMetadata(kTimeoutHeader, std::to_string(std::max<int64_t>(millis, 1)));
    }
    if (!link.endpoint_.token.empty()) {
      context_.AddMetadata("authorization", "Bearer " + link.endpoint_.token);
    }
    // The headers then go with the first message, and starting completes no operation.
    context_.set_initial_metadata_corked(true);
    call_ = link.stub_.PrepareCall(&context_, method, &queue_);
    call_->StartCall(nullptr);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  ~Stream() {
    if (finished_) return;
    context_.TryCancel();
    Deadline none(absl::InfiniteDuration(), nullptr);
    Finish(none).IgnoreError();
  }

  // The next Read or Await completes it.
  void Write(const grpc::ByteBuffer& request, grpc::WriteOptions options) {
    call_->Write(request, options, this);
    ++pending_;
  }

  // False if the call is over, and then Finish says why.
  bool Read(grpc::ByteBuffer& reply, Deadline& deadline) {
    call_->Read(&reply, this);
    ++pending_;
    Await(deadline);
    return reply.Valid();
  }

  absl::Status Finish(Deadline& deadline) {
    grpc::Status status;
    call_->Finish(&status, this);
    ++pending_;
    finished_ = true;
    Await(deadline);
    if (status.ok()) return absl::OkStatus();
    if (!given_up_.ok()) return given_up_;
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  // Whether what the server has been told is near enough to this timeout, and not less.
  bool Suits(absl::Duration timeout) const {
    return std::min(timeout, kLongTimeout) <= timeout_ && timeout_ <= 1.5 * timeout;
  }

  bool cancelled() const { return !given_up_.ok(); }

  // Completes the pending operations, and returns whether the last of them succeeded.
  bool Await(Deadline& deadline) {
    if (!cancelled()) given_up_ = Poll(deadline);
    if (pending_ > 0) {
      context_.TryCancel();
      Deadline none(absl::InfiniteDuration(), nullptr);
      Poll(none).IgnoreError();
    }
    return ok_;
  }

  // Leaves them pending if the deadline ends first.
  absl::Status Poll(Deadline& deadline) {
    while (pending_ > 0) {
      void* tag = nullptr;
      if (queue_.AsyncNext(&tag, &ok_, FromNow(deadline.Patience())) ==
          grpc::CompletionQueue::GOT_EVENT) {
        --pending_;
      } else {
        RETURN_IF_ERROR(deadline.Check());
      }
    }
    return absl::OkStatus();
  }

 private:
  grpc::CompletionQueue& queue_;
  const absl::Duration timeout_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  int pending_ = 0;
  bool ok_ = false;
  bool finished_ = false;
  absl::Status given_up_;
};

Link::Link(const Endpoint& endpoint) : endpoint_(endpoint), stub_(MakeChannel(endpoint)) {}

Link::~Link() {
  exchange_.reset();
  queue_.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue_.Next(&tag, &ok)) {
  }
}

absl::Status Link::Exchange(const std::string& method, const grpc::ByteBuffer& request,
                            Deadline& deadline, OnReply on_reply) {
  RETURN_IF_ERROR(deadline.Check());
  Post(method, request, deadline);
  exchange_->Await(deadline);
  return Collect(deadline, on_reply);
}

void Link::Post(const std::string& method, const grpc::ByteBuffer& request,
                const Deadline& deadline) {
  const absl::Duration timeout = deadline.timeout();
  if (exchange_ != nullptr && !exchange_->Suits(timeout)) exchange_.reset();
  if (exchange_ == nullptr) exchange_ = std::make_unique<Stream>(*this, method, timeout);
  exchange_->Write(request, {});
}

// If the deadline ends while the request is still being written, this leaves that pending.
absl::Status Link::Collect(Deadline& deadline, OnReply on_reply) {
  RETURN_IF_ERROR(exchange_->Poll(deadline));
  grpc::ByteBuffer reply;
  const bool answered = exchange_->Read(reply, deadline);
  if (answered) {
    if (exchange_->cancelled()) exchange_.reset();
    return on_reply(reply);
  }
  RETURN_IF_ERROR(std::exchange(exchange_, nullptr)->Finish(deadline));
  return absl::UnavailableError("the server ended the stream without an answer");
}

absl::Status Link::Call(const std::string& method, const grpc::ByteBuffer& request,
                        Deadline& deadline, OnReply on_reply) {
  RETURN_IF_ERROR(deadline.Check());
  Stream stream(*this, method);
  stream.Write(request, grpc::WriteOptions().set_last_message());
  for (grpc::ByteBuffer reply; stream.Read(reply, deadline); reply.Clear()) {
    RETURN_IF_ERROR(on_reply(reply));
  }
  return stream.Finish(deadline);
}

absl::Status Link::Upload(const std::string& method, NextRequest next, Deadline& deadline,
                          OnReply on_reply) {
  Stream stream(*this, method);
  for (bool open = true; open;) {
    ASSIGN_OR_RETURN(Outgoing request, next());
    if (request.bytes == nullptr) break;
    deadline.Restart();
    stream.Write(*request.bytes, {});
    open = stream.Await(deadline);
    RETURN_IF_ERROR(deadline.Check());
  }
  if (grpc::ByteBuffer reply; stream.Read(reply, deadline)) RETURN_IF_ERROR(on_reply(reply));
  return stream.Finish(deadline);
}

void Link::Release(Outgoing& request) {
  request.bytes.reset();
  void* tag = nullptr;
  bool ok = false;
  while (request.returned != nullptr && !request.returned->HasBeenNotified()) {
    queue_.AsyncNext(&tag, &ok, FromNow(absl::Milliseconds(1)));
  }
}

}  // namespace embedserve
