#include "client/transport.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/status.h"

namespace embedserve {
namespace {

constexpr size_t kMaxIdleLinks = 64;

// A link that was used this recently has not outlived its server.
constexpr absl::Duration kTrustFor = absl::Milliseconds(20);

std::shared_ptr<grpc::ChannelCredentials> Credentials(const ClientOptions& options) {
  if (!options.tls_roots) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({.pem_root_certs = *options.tls_roots});
}

// gRPC aborts on a header that it cannot send.
absl::Status CheckToken(const std::string& token) {
  if (std::ranges::all_of(token, absl::ascii_isprint)) return absl::OkStatus();
  return Invalid("the token has a line end or another character that is not printable ASCII");
}

absl::Status SendOnce(Link& link, Method method, const grpc::ByteBuffer& request,
                      Deadline& deadline, OnReply on_reply) {
  if (method.name.empty()) return link.Exchange(request, deadline, on_reply);
  const bool is_path = absl::StartsWith(method.name, "/");
  return link.Call(absl::StrCat(is_path ? "" : "/embedserve.v1.EmbeddingService/", method.name),
                   request, deadline, on_reply);
}

// The cheapest read that goes the way of the write `method`.
absl::Status Probe(Link& link, Method method, Deadline& deadline) {
  v1::ExchangeRequest probe;
  const bool exchange = method.name.empty();
  if (exchange) {
    probe.mutable_lookup()->mutable_batch()->add_features()->set_table(std::string(method.table));
  }
  return SendOnce(link, exchange ? method : kHealthCheck, *Encode(probe).bytes, deadline,
                  [](grpc::ByteBuffer&) { return absl::OkStatus(); });
}

// Whether the failure may be that of the connection, and not the server's answer.
bool IsBroken(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         absl::IsDeadlineExceeded(status) || absl::IsInternal(status) || absl::IsUnknown(status);
}

}  // namespace

Transport::Transport(std::string address, const ClientOptions& options)
    : endpoint_{std::move(address), Credentials(options), options.token},
      token_status_(CheckToken(options.token)) {
  // Never undone: after a large write, shutting gRPC down waits up to 10 s for one of its threads.
  grpc_init();
}

absl::Status Transport::Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                             OnReply on_reply) {
  RETURN_IF_ERROR(token_status_);
  RETURN_IF_ERROR(request.status());
  std::unique_ptr<Link> link = Acquire();
  absl::Status status = SendOnLiveLink(link, method, *request->bytes, deadline, on_reply);
  request->bytes.reset();
  if (request->returned != nullptr) link->PollUntil(*request->returned);
  // A new link connects at once, where a broken one would wait out its back-off.
  if (!IsBroken(status)) Release(std::move(link));
  if (!absl::IsUnavailable(status)) return status;
  return Prefixed(status, "the server at ", endpoint_.address, " is unavailable: ");
}

// A pooled link may have died while idle, which only using it shows. A read can then go again on
// a new link. A write cannot, as it may have been applied, so a probe goes ahead of it.
absl::Status Transport::SendOnLiveLink(std::unique_ptr<Link>& link, Method method,
                                       const grpc::ByteBuffer& request, Deadline& deadline,
                                       OnReply on_reply) {
  const std::optional<absl::Duration> idle = link->IdleFor(method.name.empty());
  if (idle && method.effect == Method::kReads) {
    bool answered = false;
    absl::Status status = SendOnce(*link, method, request, deadline, [&](grpc::ByteBuffer& reply) {
      answered = true;
      return on_reply(reply);
    });
    if (answered || !IsBroken(status) || !deadline.Check().ok()) return status;
    link = std::make_unique<Link>(endpoint_);
  } else if (idle > kTrustFor && IsBroken(Probe(*link, method, deadline))) {
    link = std::make_unique<Link>(endpoint_);
  }
  return SendOnce(*link, method, request, deadline, on_reply);
}

std::unique_ptr<Link> Transport::Acquire() {
  {
    const absl::MutexLock lock(&mutex_);
    if (!idle_.empty()) {
      std::unique_ptr<Link> link = std::move(idle_.back());
      idle_.pop_back();
      return link;
    }
  }
  return std::make_unique<Link>(endpoint_);
}

void Transport::Release(std::unique_ptr<Link> link) {
  const absl::MutexLock lock(&mutex_);
  if (idle_.size() < kMaxIdleLinks) idle_.push_back(std::move(link));
}

}  // namespace embedserve
