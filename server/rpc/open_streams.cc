#include "server/rpc/open_streams.h"

#include <utility>

#include "server/storage/shutdown.h"

namespace embedserve::server {
namespace {

void EndIfIdle(Call& call) {
  if (call.idle.exchange(false)) call.Finish(ShuttingDown());
}

}  // namespace

void OpenStreams::Add(const CallHandle& call) {
  const absl::MutexLock lock(&mutex_);
  if (calls_.size() == calls_.capacity()) {
    std::erase_if(calls_, [](const std::weak_ptr<Call>& held) { return held.expired(); });
    calls_.reserve(2 * calls_.size());
  }
  calls_.push_back(call);
}

void OpenStreams::ReceiveNext(const CallHandle& call, absl::Status at_end,
                              std::function<void()> then) {
  call->idle = true;
  if (draining_) {
    EndIfIdle(*call);
    return;
  }
  call->Receive([&call = *call, at_end = std::move(at_end), then = std::move(then)](bool received) {
    if (!call.idle.exchange(false)) return;
    if (received) {
      then();
    } else {
      call.Finish(at_end);
    }
  });
}

void OpenStreams::Drain() {
  draining_ = true;
  const absl::MutexLock lock(&mutex_);
  for (const std::weak_ptr<Call>& held : calls_) {
    if (const CallHandle call = held.lock()) EndIfIdle(*call);
  }
}

}  // namespace embedserve::server
