#include "client/workers.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace embedserve {
namespace {

// The jobs of one RunAll. A helper that starts late finds none left, and so never calls `job`.
class Fanout {
 public:
  Fanout(int count, absl::FunctionRef<absl::Status(int, Deadline&)> job) : job_(job), end_(count) {}

  void Work(Deadline& deadline) {
    const absl::MutexLock lock(&mutex_);
    while (next_ < end_) {
      const int index = next_++;
      ++running_;
      mutex_.Unlock();
      absl::Status status = job_(index, deadline);
      mutex_.Lock();
      --running_;
      if (!status.ok() && index < end_) {
        end_ = index;
        failure_ = std::move(status);
      }
    }
  }

  // Call after Work.
  absl::Status Wait(Deadline& deadline) {
    const absl::Condition idle(+[](int* running) { return *running == 0; }, &running_);
    while (true) {
      interrupted = !deadline.Check().ok();
      const bool done = mutex_.LockWhenWithTimeout(
          idle, interrupted ? absl::InfiniteDuration() : deadline.Patience());
      absl::Status failure = failure_;
      mutex_.Unlock();
      if (done) return failure;
    }
  }

  std::atomic<bool> interrupted = false;

 private:
  const absl::FunctionRef<absl::Status(int, Deadline&)> job_;
  absl::Mutex mutex_;
  int next_ ABSL_GUARDED_BY(mutex_) = 0;
  int end_ ABSL_GUARDED_BY(mutex_);  // The count, or the first job that failed.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

// Shared with the threads, which are detached since the last use of a client can be on one.
struct Workers::Queue {
  void Serve() {
    const absl::MutexLock lock(&mutex);
    while (!closed || !jobs.empty()) {
      if (jobs.empty()) {
        wake.Wait(&mutex);
        continue;
      }
      std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      mutex.Unlock();
      job();
      job = nullptr;
      mutex.Lock();
      --unfinished;
    }
  }

  const int max_threads;
  absl::Mutex mutex;
  absl::CondVar wake;
  std::deque<std::function<void()>> jobs ABSL_GUARDED_BY(mutex);
  int unfinished ABSL_GUARDED_BY(mutex) = 0;
  int threads ABSL_GUARDED_BY(mutex) = 0;
  bool closed ABSL_GUARDED_BY(mutex) = false;
};

Workers::Workers(int max_threads) : queue_(std::make_shared<Queue>(max_threads)) {}

Workers::~Workers() {
  const absl::MutexLock lock(&queue_->mutex);
  queue_->closed = true;
  queue_->wake.SignalAll();
}

void Workers::Submit(std::function<void()> job) {
  const absl::MutexLock lock(&queue_->mutex);
  queue_->jobs.push_back(std::move(job));
  if (std::min(++queue_->unfinished, queue_->max_threads) > queue_->threads) {
    std::thread(&Queue::Serve, queue_).detach();
    ++queue_->threads;
  }
  queue_->wake.Signal();
}

void Workers::AwaitIdle() {
  const absl::Condition idle(
      +[](int* unfinished) { return *unfinished == 0; }, &queue_->unfinished);
  const absl::MutexLock lock(&queue_->mutex, idle);
}

absl::Status Workers::RunAll(int count, int parallel, Deadline& deadline,
                             absl::FunctionRef<absl::Status(int, Deadline&)> job) {
  const auto fanout = std::make_shared<Fanout>(count, job);
  const Deadline shared = deadline.WithHook([fanout] { return fanout->interrupted.load(); });
  for (int helper = 1; helper < std::min(count, parallel); ++helper) {
    Submit([fanout, own = shared]() mutable { fanout->Work(own); });
  }
  fanout->Work(deadline);
  return fanout->Wait(deadline);
}

}  // namespace embedserve
