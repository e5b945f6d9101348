#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace embedserve::server {

// A thread that runs posted work in order, and `routine` after each `period` without any.
class Chores {
 public:
  Chores(absl::Duration period, std::function<void()> routine)
      : thread_([this, period, routine = std::move(routine)] {
          while (const std::function<void()> work = Next(period, routine)) work();
        }) {}

  // Finishes the posted work first.
  ~Chores() { Post(nullptr); }

  void Post(std::function<void()> work) {
    const absl::MutexLock lock(&mutex_);
    posted_.push_back(std::move(work));
  }

 private:
  bool HasWork() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !posted_.empty(); }

  std::function<void()> Next(absl::Duration period, const std::function<void()>& routine) {
    const absl::MutexLock lock(&mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(this, &Chores::HasWork), period)) return routine;
    std::function<void()> work = std::move(posted_.front());
    posted_.pop_front();
    return work;
  }

  absl::Mutex mutex_;
  std::deque<std::function<void()>> posted_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace embedserve::server
