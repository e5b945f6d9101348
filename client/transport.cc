#include "client/transport.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace embedserve {
namespace {

constexpr size_t kMaxIdleLinks = 64;

std::shared_ptr<grpc::ChannelCredentials> Credentials(const ClientOptions& options) {
  if (options.credentials != nullptr) return options.credentials;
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

}  // namespace

bool IsLost(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status);
}

Transport::Transport(const std::string& addresses, const ClientOptions& options)
    : credentials_(Credentials(options)),
      token_(options.token),
      token_status_(CheckToken(options.token)),
      retry_for_(options.retry_for) {
  for (const absl::string_view address : absl::StrSplit(addresses, ',', absl::SkipWhitespace())) {
    choices_.push_back(EndpointAt(absl::StripAsciiWhitespace(address)));
  }
  if (choices_.empty()) choices_.push_back(EndpointAt(addresses));
  given_ = choices_.size();
  current_ = choices_.front();
}

const Endpoint* Transport::EndpointAt(absl::string_view address) {
  const auto known = std::ranges::find(endpoints_, address, &Endpoint::address);
  if (known != endpoints_.end()) return &*known;
  return &endpoints_.emplace_back(std::string(address), credentials_, token_);
}

void Transport::SetAlternatives(std::span<const std::string> addresses) {
  const absl::MutexLock lock(&mutex_);
  choices_.resize(given_);
  for (const std::string& address : addresses) {
    const Endpoint* endpoint = EndpointAt(address);
    if (std::ranges::count(choices_, endpoint) == 0) choices_.push_back(endpoint);
  }
}

int Transport::choices() {
  const absl::MutexLock lock(&mutex_);
  return static_cast<int>(choices_.size());
}

absl::Status Transport::Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                             OnReply on_reply) {
  RETURN_IF_ERROR(token_status_);
  RETURN_IF_ERROR(request.status());
  if (method.on_stream) {
    RETURN_IF_ERROR(deadline.Check());
    ASSIGN_OR_RETURN(std::unique_ptr<Link> link, Post(method, *request->bytes, deadline));
    return Collect(std::move(link), deadline, on_reply);
  }
  std::unique_ptr<Link> link = method.sending == Method::kOnce ? NewLink() : Acquire();
  absl::Status status;
  const auto attempt = [&] {
    if (!status.ok()) link = NewLink();
    bool answered = false;
    const auto note_reply = [&](grpc::ByteBuffer& reply) {
      answered = true;
      return on_reply(reply);
    };
    status =
        Judge(*link, method.name.empty()
                         ? link->Exchange(PathOf(method), *request->bytes, deadline, note_reply)
                         : link->Call(PathOf(method), *request->bytes, deadline, note_reply));
    return answered ? absl::OkStatus() : status;  // What has been passed on cannot be repeated.
  };
  const absl::Status gave_up =
      method.sending == Method::kRepeatable ? Retry(deadline, attempt) : attempt();
  link->Release(*request);
  // A new link connects at once, where a broken one would wait out its back-off.
  if (!IsLost(status) && !absl::IsDeadlineExceeded(status)) {
    if (method.sending == Method::kOnce) Acquire();  // Drops one, or each such call would add one.
    Release(std::move(link));
  }
  return gave_up.ok() ? status : gave_up;
}

absl::Status Transport::Upload(Method method, NextRequest next, Deadline& deadline,
                               OnReply on_reply) {
  RETURN_IF_ERROR(token_status_);
  const std::unique_ptr<Link> link = NewLink();
  return Judge(*link, link->Upload(PathOf(method), next, deadline, on_reply));
}

absl::StatusOr<std::unique_ptr<Link>> Transport::Post(Method method,
                                                      const grpc::ByteBuffer& request,
                                                      const Deadline& deadline) {
  RETURN_IF_ERROR(token_status_);
  std::unique_ptr<Link> link = Acquire();
  link->Post(PathOf(method), request, deadline);
  return link;
}

absl::Status Transport::Collect(std::unique_ptr<Link> link, Deadline& deadline, OnReply on_reply) {
  absl::Status status = Judge(*link, link->Collect(deadline, on_reply));
  if (status.ok()) {
    Release(std::move(link));
    return status;
  }
  if (IsLost(status)) ForgetIdleLinks();
  // gRPC cannot cancel a write that a silent server holds up, and a failover must not wait for it.
  if (!deadline.Check().ok()) std::thread([stuck = std::move(link)] {}).detach();
  return status;
}

absl::Status Transport::Retry(Deadline& deadline, absl::FunctionRef<absl::Status()> attempt) {
  absl::Status status = attempt();
  for (int tried = 1; IsLost(status) && !reached_ && tried < choices(); ++tried) status = attempt();
  if (!IsLost(status) || !reached_) return status;
  const absl::Duration end = SteadyNow() + retry_for_;
  // The first retry is at once, as a pooled link may simply have died while idle.
  absl::Duration pause;
  do {
    if (const absl::Status ended = deadline.Sleep(pause); !ended.ok()) {
      return absl::IsDeadlineExceeded(ended) ? status : ended;
    }
    ForgetIdleLinks();
    status = attempt();
    pause = std::min(2 * pause + absl::Milliseconds(5), absl::Milliseconds(500));
  } while (IsLost(status) && SteadyNow() < end);
  return status;
}

absl::Status Transport::Retry(Deadline& deadline, absl::Duration patience,
                              absl::FunctionRef<absl::Status()> attempt) {
  return Retry(deadline, [&] {
    for (;; patience *= 2) {
      deadline.LimitAttempt(patience);
      absl::Status status = attempt();
      const bool slow = absl::IsUnavailable(status) && deadline.attempt_timed_out();
      deadline.LimitAttempt(absl::InfiniteDuration());
      if (!slow) return status;
    }
  });
}

absl::Status Transport::Judge(const Link& link, const absl::Status& status) {
  if (!IsLost(status) && !absl::IsDeadlineExceeded(status)) return status;
  std::vector<std::unique_ptr<Link>> stale;  // Closed after the lock is released.
  const absl::MutexLock lock(&mutex_);
  if (&link.endpoint() == current_ && choices_.size() > 1) {
    const size_t place = std::ranges::find(choices_, current_) - choices_.begin();
    current_ = choices_[(place + 1) % choices_.size()];
    stale.swap(idle_);
  }
  if (!absl::IsUnavailable(status)) return status;
  return Prefixed(status, "the server at ", link.endpoint().address, " is unavailable: ");
}

void Transport::ForgetIdleLinks() {
  std::vector<std::unique_ptr<Link>> stale;  // Closed after the lock is released.
  const absl::MutexLock lock(&mutex_);
  stale.swap(idle_);
}

std::unique_ptr<Link> Transport::NewLink() {
  absl::ReleasableMutexLock lock(&mutex_);
  const Endpoint& endpoint = *current_;
  lock.Release();
  return std::make_unique<Link>(endpoint);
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
  return NewLink();
}

void Transport::Release(std::unique_ptr<Link> link) {
  reached_ = true;
  const absl::MutexLock lock(&mutex_);
  if (&link->endpoint() == current_ && idle_.size() < kMaxIdleLinks)
    idle_.push_back(std::move(link));
}

}  // namespace embedserve
