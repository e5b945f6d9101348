// One asynchronous call, shared by its Future and the workers.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "embedserve/options.h"

namespace embedserve {

// Thread-safe.
class Task {
 public:
  using Body = std::function<void(const absl::StatusOr<CallOptions>&)>;

  // The timeout starts now.
  Task(Body body, absl::Duration timeout, std::function<bool()> interrupted);

  // Makes the call, unless some thread has begun it.
  void Run();
  void Cancel();
  bool WaitFor(absl::Duration timeout);
  void OnReady(std::function<void()> callback);

 private:
  bool Claim() { return !claimed_.exchange(true); }
  void Complete(const absl::StatusOr<CallOptions>& turn);

  // For the thread that claimed the task.
  Body body_;
  std::function<bool()> interrupted_;

  const absl::Duration end_;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> cancelled_ = false;
  absl::Mutex mutex_;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::function<void()>> callbacks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
