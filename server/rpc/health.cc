#include "server/rpc/health.h"

#include "grpc/health/v1/health.pb.h"
#include "proto/status.h"
#include "server/storage/shutdown.h"

namespace embedserve::server {
namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;

WireMessage Say(int status) {
  Response response;
  response.set_status(static_cast<Response::ServingStatus>(status));
  return WireMessage(response);
}

}  // namespace

const google::protobuf::ServiceDescriptor& Health::Schema() {
  return *Request::descriptor()->file()->service(0);
}

std::map<std::string, Method> Health::Methods() {
  const auto method = [this](void (Health::*serve)(Call&, bool)) {
    return [this, serve](const CallHandle& handle) {
      handle->Receive([this, serve, &call = *handle](bool received) {
        // Anybody may call, so nothing large is parsed.
        constexpr size_t kMostBytes = 4096;
        Request request;
        if (!received || call.request().Length() > kMostBytes ||
            !ParseMessage(call.request(), request)) {
          return call.Finish(Invalid("no valid HealthCheckRequest arrived"));
        }
        (this->*serve)(call, request.service().empty() || request.service() == service_);
      });
    };
  };
  return {{"Check", method(&Health::Check)}, {"Watch", method(&Health::Watch)}};
}

void Health::Update() {
  const absl::MutexLock lock(&mutex_);
  for (const auto& watcher : watchers_) Tell(watcher);
}

void Health::Shutdown() {
  const absl::MutexLock lock(&mutex_);
  shut_down_ = true;
  for (const auto& watcher : watchers_) Tell(watcher);
}

int Health::Status(bool known) const {
  if (!known) return Response::SERVICE_UNKNOWN;
  return !shut_down_ && serving_() ? Response::SERVING : Response::NOT_SERVING;
}

void Health::Check(Call& call, bool known) {
  if (!known) return call.Finish(absl::NotFoundError("this server has no such service"));
  const absl::MutexLock lock(&mutex_);
  call.SendLast(Say(Status(known)));
}

void Health::Watch(Call& call, bool known) {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(watchers_, [](const auto& watcher) { return watcher->call.expired(); });
  Tell(watchers_.emplace_back(std::make_shared<Watcher>(Watcher{call.weak_from_this(), known})));
}

void Health::Tell(const std::shared_ptr<Watcher>& watcher) {
  const CallHandle call = watcher->call.lock();
  const int status = Status(watcher->known);
  if (call == nullptr || watcher->busy || (watcher->told == status && !shut_down_)) return;
  watcher->busy = true;
  if (watcher->told == status) return call->Finish(ShuttingDown());
  watcher->told = status;
  call->Send(Say(status), [this, watcher](bool sent) {
    const absl::MutexLock lock(&mutex_);
    watcher->busy = !sent;
    Tell(watcher);
  });
}

}  // namespace embedserve::server
