#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/rpc/call.h"

namespace embedserve::server {

// The long-lived streams, which would otherwise hold up a shutdown. Thread-safe.
class OpenStreams {
 public:
  void Add(const CallHandle& call);

  // Runs `then` on the stream's next request. If there is none, the stream ends with `at_end`.
  void ReceiveNext(const CallHandle& call, absl::Status at_end, std::function<void()> then);

  // Ends each stream with UNAVAILABLE as soon as it is between requests. A request that crosses
  // with that answer is not executed.
  void Drain();

 private:
  std::atomic<bool> draining_ = false;
  absl::Mutex mutex_;
  std::vector<std::weak_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
