#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "kernels/budget.h"
#include "proto/overload.h"
#include "proto/status.h"
#include "server/metrics/metrics.h"

namespace embedserve::server {

// Whether anybody still wants a request's answer, and where its time has gone.
struct Caller {
  absl::Time deadline = absl::InfiniteFuture();
  std::atomic<bool> cancelled = false;
  // Batchers add to these.
  mutable std::atomic<int64_t> queue_nanos = 0;
  mutable std::atomic<int64_t> kernel_nanos = 0;

  absl::Status Check(absl::Time now) const {
    if (deadline <= now) return absl::DeadlineExceededError("the deadline passed in the queue");
    return cancelled ? absl::CancelledError("cancelled in the queue") : absl::OkStatus();
  }
};

struct BatcherOptions {
  int lanes = 1;  // Batches that may run at once.
  size_t max_batch_size = 1024;
  int64_t max_batch_bytes = int64_t{32} << 20;  // A larger request runs alone.
  int64_t max_queue_bytes = int64_t{2} << 30;   // Waiting and running; a larger one waits alone.
  std::shared_ptr<kernels::Budget> memory = kernels::Budget::Unlimited();  // Shared with others.
  absl::Duration wait = absl::ZeroDuration();  // How long a batch waits to fill.
  absl::Duration calm = absl::Seconds(1);  // How long one request that gives way speaks for others.
  metrics::Queue counted_as = metrics::Queue::kReads;
};

// Forms batches from concurrent requests. Thread-safe.
//
// It has no threads. A caller that finds a lane free runs its own request there and then, and goes
// on to run what has arrived meanwhile. So an idle server adds neither a wait nor a hand-off.
template <class Work>
class Batcher {
 public:
  // Runs a batch on the numbered lane, and sets a status for each of its requests.
  using Run = std::function<void(int lane, std::span<Work* const>, std::span<absl::Status>)>;
  using Done = std::function<void(absl::Status)>;

  Batcher(const BatcherOptions& options, Run run) : options_(options), run_(std::move(run)) {
    for (int lane = options.lanes - 1; lane >= 0; --lane) free_lanes_.push_back(lane);
  }

  // Calls `done` exactly once, perhaps before returning. `work` and `caller` must last until then.
  void Submit(Work& work, const Caller& caller, Done done) {
    const int64_t bytes = work.bytes() + kBookkeepingBytes;
    absl::StatusOr<kernels::Charge> charge = options_.memory->Take(bytes);
    if (!charge.ok()) {
      const bool could_fit = bytes <= options_.memory->limit();
      return done(
          Prefixed(charge.status(), could_fit ? kOverloaded : "the request is too large: "));
    }
    const int64_t cost = Cost(work, bytes);
    const absl::Time now = absl::Now();
    mutex_.Lock();
    if (absl::Status admitted = Admit(bytes, caller.deadline - now, now); !admitted.ok()) {
      mutex_.Unlock();
      return done(std::move(admitted));
    }
    held_bytes_ += bytes;
    queued_cost_ += cost;
    queue_.push_back({&work, &caller, bytes, cost, now, std::move(done), *std::move(charge)});
    if (!free_lanes_.empty() && !filling_) Lead();
    mutex_.Unlock();
  }

  // The refusal that any request of this caller would get now, so that it need not be received.
  absl::Status Screen(const Caller& caller) {
    const absl::Time now = absl::Now();
    const absl::MutexLock lock(&mutex_);
    return Admit(0, caller.deadline - now, now);
  }

  // Requests run so far, and the batches that they formed.
  int64_t requests() const { return requests_; }
  int64_t batches() const { return batches_; }

 private:
  static constexpr int64_t kBookkeepingBytes = 4096;

  struct Request {
    Work* work;
    const Caller* caller;
    int64_t bytes;
    int64_t cost;
    absl::Time arrived;
    Done done;
    kernels::Charge charge;
    absl::Status refusal;
  };

  // How much of a batch a request fills. All wait for the last, so its time counts like its memory.
  static int64_t Cost(const Work& work, int64_t bytes) {
    if constexpr (requires { work.work(); }) return std::max(bytes, work.work() / 8);
    return bytes;
  }

  bool Fits(size_t size, int64_t cost) const {
    return size <= options_.max_batch_size && cost <= options_.max_batch_bytes;
  }

  bool BatchIsFull() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return queue_.size() >= options_.max_batch_size || queued_cost_ >= options_.max_batch_bytes;
  }

  static absl::Status TooLate() {
    return Overloaded("the call would spend half its time in the queue");
  }

  // Once a request has had to give way, others like it are refused as they come, if a whole batch
  // is waiting.
  absl::Status Admit(int64_t bytes, absl::Duration timeout, absl::Time now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (held_bytes_ > 0 && held_bytes_ + bytes > options_.max_queue_bytes) {
      return Overloaded("its queue is at its limit of ", options_.max_queue_bytes,
                        " bytes; retry later");
    }
    const bool shedding = now <= gave_way_at_ + options_.calm && timeout <= too_short_;
    return shedding && BatchIsFull() ? TooLate() : absl::OkStatus();
  }

  // Under a lasting overload every request would wait until just before its deadline, and be
  // answered just after it. So one that has used half its time gives way, if others need its place.
  // Those that are not to be run are among the result, with their refusals.
  std::vector<Request> TakeBatch(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<Request> batch;
    size_t size = 0;
    int64_t cost = 0;
    while (!queue_.empty() && (size == 0 || Fits(size + 1, cost + queue_.front().cost))) {
      const bool backlog = queue_.size() > 1 && !Fits(size + queue_.size(), cost + queued_cost_);
      Request& request = batch.emplace_back(std::move(queue_.front()));
      queue_.pop_front();
      queued_cost_ -= request.cost;
      request.refusal = request.caller->Check(now);
      if (!request.refusal.ok()) continue;
      if (backlog && now - request.arrived >= request.caller->deadline - now) {
        request.refusal = TooLate();
        too_short_ = 2 * (now - request.arrived);
        gave_way_at_ = now;
      } else {
        cost += request.cost;
        ++size;
      }
    }
    return batch;
  }

  void Lead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const int lane = free_lanes_.back();
    free_lanes_.pop_back();
    while (!queue_.empty() && !filling_) {
      if (options_.wait > absl::ZeroDuration()) {
        filling_ = true;
        mutex_.AwaitWithTimeout(absl::Condition(this, &Batcher::BatchIsFull), options_.wait);
        filling_ = false;
      }
      const absl::Time now = absl::Now();
      std::vector<Request> batch = TakeBatch(now);
      int64_t bytes = 0;
      for (const Request& request : batch) bytes += request.bytes;
      mutex_.Unlock();
      Execute(lane, std::move(batch), now);
      mutex_.Lock();
      held_bytes_ -= bytes;
    }
    free_lanes_.push_back(lane);
  }

  void Execute(int lane, std::vector<Request> batch, absl::Time start) {
    std::erase_if(batch, [&](const Request& request) {
      request.caller->queue_nanos += absl::ToInt64Nanoseconds(start - request.arrived);
      if (!request.refusal.ok()) request.done(request.refusal);
      return !request.refusal.ok();
    });
    if (batch.empty()) return;
    std::vector<Work*> work;
    work.reserve(batch.size());
    for (const Request& request : batch) work.push_back(request.work);
    std::vector<absl::Status> statuses(batch.size());
    run_(lane, work, statuses);
    requests_ += std::ssize(batch);
    ++batches_;
    metrics::CountBatch(options_.counted_as, batch.size());
    const int64_t nanos = absl::ToInt64Nanoseconds(absl::Now() - start);
    for (size_t i = 0; i < batch.size(); ++i) {
      batch[i].caller->kernel_nanos += nanos;
      batch[i].charge = {};  // First, since the reply is charged to the same budget.
      batch[i].done(std::move(statuses[i]));
    }
  }

  const BatcherOptions options_;
  const Run run_;
  std::atomic<int64_t> requests_ = 0;
  std::atomic<int64_t> batches_ = 0;

  absl::Mutex mutex_;
  std::deque<Request> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> free_lanes_ ABSL_GUARDED_BY(mutex_);
  int64_t queued_cost_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Queued or running.
  bool filling_ ABSL_GUARDED_BY(mutex_) = false;    // A leader is waiting for a full batch.
  absl::Time gave_way_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Duration too_short_ ABSL_GUARDED_BY(mutex_);  // The timeouts that are being shed.
};

}  // namespace embedserve::server
