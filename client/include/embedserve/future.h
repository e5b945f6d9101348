// The result of an asynchronous call.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace embedserve {

class Client;
class Task;

// The part of a Future that does not depend on its result. Thread-safe.
class PendingCall {
 public:
  PendingCall(PendingCall&&) noexcept = default;
  PendingCall& operator=(PendingCall&& other) noexcept;
  // Waits for the call, so that its inputs are never read afterwards. Cancel first not to wait.
  ~PendingCall();

  // Whether the call has ended, after waiting at most `timeout` for it.
  bool WaitFor(absl::Duration timeout) const;

  // Makes the call end soon, with CANCELLED unless it has its result by then.
  void Cancel() const;

  // Runs `callback` when the call has ended: on the thread that ends it, or at once on this one.
  void OnReady(std::function<void()> callback) const;

 protected:
  explicit PendingCall(std::shared_ptr<Task> task) : task_(std::move(task)) {}

  // Waits for the call. Fails only in a forked child, where the call does not go on.
  absl::Status Join() const;

 private:
  std::shared_ptr<Task> task_;
};

// `Result` is what the blocking call returns.
template <class Result>
class [[nodiscard]] Future : public PendingCall {
 public:
  // Waits for the call.
  Result Get() const {
    if (absl::Status joined = Join(); !joined.ok()) return joined;
    return *result_;
  }

 private:
  friend class Client;

  Future(std::shared_ptr<Task> task, std::shared_ptr<const Result> result)
      : PendingCall(std::move(task)), result_(std::move(result)) {}

  std::shared_ptr<const Result> result_;
};

}  // namespace embedserve
