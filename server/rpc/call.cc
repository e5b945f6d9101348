#include "server/rpc/call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/overload.h"
#include "server/rpc/parse_cost.h"
#include "server/rpc/pollers.h"

namespace embedserve::server {

void Call::Dispatch(void* tag, bool ok) {
  Pending pending = std::exchange(*static_cast<Pending*>(tag), {});
  pending.ticket = nullptr;
  if (pending.then) pending.then(ok);
}

void* Call::Expect(Pending& pending, Then then, Outbox::Ticket ticket) {
  pending = {shared_from_this(), std::move(then), std::move(ticket)};
  return &pending;
}

void Call::Accept(const std::function<void(grpc::ServerContext*, Stream*, void*)>& request,
                  Then then) {
  context_.AsyncNotifyWhenDone(Expect(ending_, [this](bool /*ok*/) { caller_.cancelled = true; }));
  request(&context_, &stream_, Expect(incoming_, [this, then = std::move(then)](bool ok) {
    if (ok) {
      caller_.deadline = absl::FromChrono(context_.deadline());
    } else {
      ending_ = {};  // gRPC reports no end of a call that never began.
    }
    then(ok);
  }));
}

void Call::Follow(const Rules& rules) {
  rules_ = rules;
  asked_nanos_ = absl::GetCurrentTimeNanos();  // For a call that is refused unheard.
}

absl::string_view Call::Header(const char* name) const {
  const auto header = context_.client_metadata().find(name);
  if (header == context_.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

absl::Status Call::ReadTimeout() {
  const absl::string_view given = Header(kTimeoutHeader);
  if (given.empty()) return absl::OkStatus();
  int64_t millis = 0;
  if (!absl::SimpleAtoi(given, &millis) || millis < 1) {
    return Invalid("the header ", kTimeoutHeader, " must be a whole number, and at least 1");
  }
  timeout_ = absl::Milliseconds(millis);
  return absl::OkStatus();
}

absl::Status Call::Require(Role needed) const {
  if (role >= needed) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "this call needs a token with the role ", NameOf(needed), ", and yours has ", NameOf(role)));
}

void Call::Receive(Then then) {
  asked_nanos_ = 0;
  parsed_ = {};
  stream_.Read(&request_, Expect(incoming_, [this, then = std::move(then)](bool received) {
    if (!received) return then(false);
    const absl::Time now = absl::Now();
    asked_nanos_ = absl::ToUnixNanos(now);
    caller_.deadline = std::min(absl::FromChrono(context_.deadline()), now + timeout_);
    then(ChargeRequest());
  }));
}

void Call::ReceiveOnly(std::function<void()> then) {
  Receive([this, then = std::move(then)](bool received) {
    received ? then() : Finish(Invalid("no request arrived"));
  });
}

bool Call::ChargeRequest() {
  constexpr size_t kHarmlessBytes = 32 << 10;
  constexpr int64_t kHarmlessCost = 64 * kHarmlessBytes;  // The most that those could have.
  if (rules_.memory == nullptr || request_.Length() <= kHarmlessBytes) return true;
  Pollers::StepAside();
  const int64_t cost = ParseCost(request_, *rules_.request_type, rules_.memory->limit());
  if (cost <= kHarmlessCost) return true;
  absl::StatusOr<kernels::Charge> charge = rules_.memory->Take(cost);
  too_large_ = !charge.ok();
  if (too_large_) {
    request_.Clear();
    return false;
  }
  parsed_ = *std::move(charge);
  return true;
}

absl::StatusOr<Outbox::Ticket> Call::Admit(const WireMessage& message) {
  if (rules_.outbox == nullptr) return Outbox::Ticket();
  return rules_.outbox->Admit(context_, static_cast<int64_t>(message.size()));
}

void Call::Send(WireMessage message, Then then) {
  absl::StatusOr<Outbox::Ticket> ticket = Admit(message);
  if (!ticket.ok()) {
    return End(ticket.status(), [then = std::move(then)](bool /*ok*/) {
      if (then) then(false);
    });
  }
  Count();
  stream_.Write(std::move(message).Finish(),
                Expect(outgoing_, std::move(then), *std::move(ticket)));
}

void Call::SendLast(WireMessage message) {
  absl::StatusOr<Outbox::Ticket> ticket = Admit(message);
  if (!ticket.ok()) return Finish(ticket.status());
  Count();
  stream_.WriteAndFinish(std::move(message).Finish(), {}, grpc::Status::OK,
                         Expect(outgoing_, nullptr, *std::move(ticket)));
}

void Call::Finish(const absl::Status& status) {
  if (!too_large_) return End(status, nullptr);
  End(absl::ResourceExhaustedError("parsing the request would take more than is free of the memory "
                                   "for requests; send packed tensors, or send it in parts"),
      nullptr);
}

void Call::End(const absl::Status& status, Then then) {
  NoteFailure(status);
  Count();
  stream_.Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())},
                 Expect(outgoing_, std::move(then)));
}

void Call::Count() {
  if (rules_.counted_as == nullptr) return;
  metrics::Method* kind = kind_.exchange(nullptr);
  if (kind == nullptr) kind = rules_.counted_as;
  const absl::StatusCode failure = failure_.exchange(absl::StatusCode::kOk);
  if (failure != absl::StatusCode::kOk) kind->CountError(failure);
  if (const int64_t asked = asked_nanos_.exchange(0); asked != 0) {
    kind->CountRequest(absl::Nanoseconds(caller_.queue_nanos.exchange(0)),
                       absl::Nanoseconds(caller_.kernel_nanos.exchange(0)),
                       absl::Nanoseconds(absl::GetCurrentTimeNanos() - asked));
  }
}

}  // namespace embedserve::server
