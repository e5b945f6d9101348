// Decides when a call stops waiting.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace embedserve {

// Time since some fixed moment, on a clock that is never set.
absl::Duration SteadyNow();

// A timeout that starts now, and the caller's wish to give up. For one thread.
class Deadline {
 public:
  // `interrupted` may be empty.
  Deadline(absl::Duration timeout, std::function<bool()> interrupted);

  // The same deadline for another thread, which must not run the caller's hook.
  Deadline WithHook(std::function<bool()> interrupted) const;

  // DEADLINE_EXCEEDED or CANCELLED if the call must end, and ever after.
  absl::Status Check();

  // Waits for `pause`, or until Check fails, and returns what that says.
  absl::Status Sleep(absl::Duration pause);

  // How long to wait before the next Check.
  absl::Duration Patience() const;

  // Until the next call of this, Check says UNAVAILABLE once `limit` has passed.
  void LimitAttempt(absl::Duration limit) { attempt_end_ = SteadyNow() + limit; }
  bool attempt_timed_out() const { return SteadyNow() >= attempt_end_; }

  absl::Duration timeout() const { return timeout_; }
  void Restart() { end_ = SteadyNow() + timeout_; }

 private:
  absl::Duration timeout_;
  absl::Duration end_;
  absl::Duration attempt_end_ = absl::InfiniteDuration();
  absl::Duration next_poll_;
  std::function<bool()> interrupted_;
  absl::Status status_;
};

}  // namespace embedserve
