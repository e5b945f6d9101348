#include "server/rpc/call.h"

#include <string>
#include <utility>

namespace embedserve::server {

void Call::Dispatch(void* tag, bool ok) {
  const Pending pending = std::exchange(*static_cast<Pending*>(tag), {});
  if (pending.then) pending.then(ok);
}

void* Call::Expect(Pending& pending, Then then) {
  pending = {shared_from_this(), std::move(then)};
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

absl::Status Call::Require(Role needed) const {
  return role >= needed ? absl::OkStatus() : absl::PermissionDeniedError("it needs a higher role");
}

void Call::Receive(Then then) { stream_.Read(&request_, Expect(incoming_, std::move(then))); }

void Call::Send(WireMessage message, Then then) {
  stream_.Write(std::move(message).Finish(), Expect(outgoing_, std::move(then)));
}

void Call::SendLast(WireMessage message) {
  stream_.WriteAndFinish(std::move(message).Finish(), {}, grpc::Status::OK,
                         Expect(outgoing_, nullptr));
}

void Call::Finish(const absl::Status& status) {
  stream_.Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())},
                 Expect(outgoing_, nullptr));
}

}  // namespace embedserve::server
