#include "client/transport.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "proto/status.h"

namespace embedserve {
namespace {

constexpr size_t kMaxIdleLinks = 64;

std::shared_ptr<grpc::ChannelCredentials> Credentials(const ClientOptions& options) {
  if (!options.tls_roots) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({.pem_root_certs = *options.tls_roots,
                               .pem_private_key = options.tls_key,
                               .pem_cert_chain = options.tls_certificate});
}

// gRPC aborts on a header that it cannot send.
absl::Status CheckToken(const std::string& token) {
  if (std::ranges::all_of(token, absl::ascii_isprint)) return absl::OkStatus();
  return Invalid("the token has a line end or another character that is not printable ASCII");
}

std::string PathOf(Method method) {
  if (method.name.empty()) return "/embedserve.v1.EmbeddingService/Exchange";
  const bool is_path = absl::StartsWith(method.name, "/");
  return absl::StrCat(is_path ? "" : "/embedserve.v1.EmbeddingService/", method.name);
}

// Whether the failure is that of the connection, or of a server that is going or not yet back.
bool IsLost(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status);
}

}  // namespace

Transport::Transport(std::string address, const ClientOptions& options)
    : endpoint_{std::move(address), Credentials(options), options.token},
      token_status_(CheckToken(options.token)),
      retry_for_(options.retry_for) {}

absl::Status Transport::Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                             OnReply on_reply) {
  RETURN_IF_ERROR(token_status_);
  RETURN_IF_ERROR(request.status());
  std::unique_ptr<Link> link =
      method.sending == Method::kOnce ? std::make_unique<Link>(endpoint_) : Acquire();
  absl::Status status;
  const auto attempt = [&] {
    if (!status.ok()) link = std::make_unique<Link>(endpoint_);
    bool answered = false;
    const auto note_reply = [&](grpc::ByteBuffer& reply) {
      answered = true;
      return on_reply(reply);
    };
    status = Explain(method.name.empty() || method.on_stream
                         ? link->Exchange(PathOf(method), *request->bytes, deadline, note_reply)
                         : link->Call(PathOf(method), *request->bytes, deadline, note_reply));
    return answered ? absl::OkStatus() : status;  // What has been passed on cannot be repeated.
  };
  const absl::Status gave_up =
      method.sending == Method::kRepeatable ? Retry(deadline, attempt) : attempt();
  link->Release(*request);
  // A new link connects at once, where a broken one would wait out its back-off.
  if (!IsLost(status) && !absl::IsDeadlineExceeded(status)) Release(std::move(link));
  return gave_up.ok() ? status : gave_up;
}

absl::Status Transport::Upload(Method method, NextRequest next, Deadline& deadline,
                               OnReply on_reply) {
  RETURN_IF_ERROR(token_status_);
  return Explain(Link(endpoint_).Upload(PathOf(method), next, deadline, on_reply));
}

absl::Status Transport::Retry(Deadline& deadline, absl::FunctionRef<absl::Status()> attempt) {
  absl::Status status = attempt();
  if (!IsLost(status) || !reached_) return status;
  const absl::Duration end = SteadyNow() + retry_for_;
  // The first retry is at once, as a pooled link may simply have died while idle.
  absl::Duration pause;
  do {
    for (const absl::Duration wake = SteadyNow() + pause;
         deadline.Check().ok() && SteadyNow() < wake;) {
      absl::SleepFor(std::min(wake - SteadyNow(), deadline.Patience()));
    }
    if (const absl::Status ended = deadline.Check(); !ended.ok()) {
      return absl::IsDeadlineExceeded(ended) ? status : ended;
    }
    ForgetIdleLinks();
    status = attempt();
    pause = std::min(2 * pause + absl::Milliseconds(5), absl::Milliseconds(500));
  } while (IsLost(status) && SteadyNow() < end);
  return status;
}

absl::Status Transport::Explain(const absl::Status& status) const {
  if (!absl::IsUnavailable(status)) return status;
  return Prefixed(status, "the server at ", endpoint_.address, " is unavailable: ");
}

void Transport::ForgetIdleLinks() {
  std::vector<std::unique_ptr<Link>> stale;  // Closed after the lock is released.
  const absl::MutexLock lock(&mutex_);
  stale.swap(idle_);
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
  reached_ = true;
  const absl::MutexLock lock(&mutex_);
  if (idle_.size() < kMaxIdleLinks) idle_.push_back(std::move(link));
}

}  // namespace embedserve
