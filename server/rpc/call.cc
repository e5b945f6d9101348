#include "server/rpc/call.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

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

void Call::Attach(metrics::Method& method, Outbox* outbox) {
  method_ = &method;
  outbox_ = outbox;
  asked_nanos_ = absl::GetCurrentTimeNanos();  // For a call that is refused unheard.
}

absl::Status Call::Require(Role needed) const {
  if (role >= needed) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "this call needs a token with the role ", NameOf(needed), ", and yours has ", NameOf(role)));
}

void Call::Receive(Then then) {
  asked_nanos_ = 0;
  stream_.Read(&request_, Expect(incoming_, [this, then = std::move(then)](bool received) {
    if (received) asked_nanos_ = absl::GetCurrentTimeNanos();
    then(received);
  }));
}

absl::StatusOr<Outbox::Ticket> Call::Admit(const WireMessage& message) {
  if (outbox_ == nullptr) return Outbox::Ticket();
  return outbox_->Admit(context_, static_cast<int64_t>(message.size()));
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

void Call::Finish(const absl::Status& status) { End(status, nullptr); }

void Call::End(const absl::Status& status, Then then) {
  NoteFailure(status);
  Count();
  stream_.Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())},
                 Expect(outgoing_, std::move(then)));
}

void Call::Count() {
  if (method_ == nullptr) return;
  metrics::Method* kind = kind_.exchange(nullptr);
  if (kind == nullptr) kind = method_;
  const absl::StatusCode failure = failure_.exchange(absl::StatusCode::kOk);
  if (failure != absl::StatusCode::kOk) kind->CountError(failure);
  if (const int64_t asked = asked_nanos_.exchange(0); asked != 0) {
    kind->CountRequest(absl::Nanoseconds(caller_.queue_nanos.exchange(0)),
                       absl::Nanoseconds(caller_.kernel_nanos.exchange(0)),
                       absl::Nanoseconds(absl::GetCurrentTimeNanos() - asked));
  }
}

}  // namespace embedserve::server
