#include "client/task.h"

#include <new>
#include <utility>

#include "client/deadline.h"
#include "client/fork_guard.h"
#include "embedserve/future.h"
#include "proto/status.h"

namespace embedserve {

Task::Task(Body body, absl::Duration timeout, std::function<bool()> interrupted)
    : body_(std::move(body)), interrupted_(std::move(interrupted)), end_(SteadyNow() + timeout) {}

void Task::Run() {
  if (!Claim()) return;
  Complete(CallOptions{
      .timeout = absl::Ceil(end_ - SteadyNow(), absl::Milliseconds(1)),
      .interrupted = [this] { return cancelled_ || (interrupted_ && interrupted_()); }});
}

void Task::Cancel() {
  cancelled_ = true;
  if (Claim()) Complete(absl::CancelledError("the call was cancelled"));
}

void Task::Complete(const absl::StatusOr<CallOptions>& turn) {
  body_(turn);
  // Lets go of the client, and of whatever the caller's functions hold, while the caller waits.
  body_ = nullptr;
  interrupted_ = nullptr;
  std::vector<std::function<void()>> callbacks;
  {
    const absl::MutexLock lock(&mutex_);
    done_ = true;
    callbacks.swap(callbacks_);
  }
  for (const auto& callback : callbacks) callback();
}

bool Task::WaitFor(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&done_), timeout);
}

void Task::OnReady(std::function<void()> callback) {
  {
    const absl::MutexLock lock(&mutex_);
    if (!done_) {
      callbacks_.push_back(std::move(callback));
      return;
    }
  }
  callback();
}

// In a forked child a call counts as ended, and its task is left alone.

PendingCall::~PendingCall() {
  if (task_ == nullptr) return;
  if (!Join().ok()) new (std::nothrow) std::shared_ptr<Task>(std::move(task_));  // Leaks it.
}

PendingCall& PendingCall::operator=(PendingCall&& other) noexcept {
  PendingCall replaced(std::move(other));
  task_.swap(replaced.task_);
  return *this;
}

absl::Status PendingCall::Join() const {
  RETURN_IF_ERROR(CheckNotForked());
  task_->Run();
  task_->WaitFor(absl::InfiniteDuration());
  return absl::OkStatus();
}

bool PendingCall::WaitFor(absl::Duration timeout) const {
  return Forked() || task_->WaitFor(timeout);
}

void PendingCall::Cancel() const {
  if (!Forked()) task_->Cancel();
}

void PendingCall::OnReady(std::function<void()> callback) const {
  if (Forked()) {
    callback();
  } else {
    task_->OnReady(std::move(callback));
  }
}

}  // namespace embedserve
