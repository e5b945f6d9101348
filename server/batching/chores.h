#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace embedserve::server {

// A thread that runs posted work in order, and between pieces of it `routine` once each `period`.
class Chores {
 public:
  explicit Chores(absl::Duration period = absl::InfiniteDuration(),
                  std::function<void()> routine = {})
      : period_(period), routine_(std::move(routine)), thread_([this] {
          while (const std::function<void()> work = Next()) work();
        }) {}

  // Finishes the posted work first.
  ~Chores() { Post(nullptr); }

  void Post(std::function<void()> work) {
    const absl::MutexLock lock(&mutex_);
    posted_.push_back(std::move(work));
  }

 private:
  bool HasWork() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !posted_.empty(); }

  std::function<void()> Next() {
    const absl::MutexLock lock(&mutex_);
    if (absl::Now() >= due_ ||
        !mutex_.AwaitWithDeadline(absl::Condition(this, &Chores::HasWork), due_)) {
      return [this] {
        routine_();
        due_ = absl::Now() + period_;
      };
    }
    std::function<void()> work = std::move(posted_.front());
    posted_.pop_front();
    return work;
  }

  const absl::Duration period_;
  const std::function<void()> routine_;
  absl::Time due_ = absl::Now() + period_;
  absl::Mutex mutex_;
  std::deque<std::function<void()>> posted_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace embedserve::server
