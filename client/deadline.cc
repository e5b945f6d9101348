#include "client/deadline.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace embedserve {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);

}  // namespace

absl::Duration SteadyNow() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

Deadline::Deadline(absl::Duration timeout, std::function<bool()> interrupted)
    : timeout_(timeout), interrupted_(std::move(interrupted)) {
  const absl::Duration now = SteadyNow();
  end_ = now + timeout;
  next_poll_ = interrupted_ ? now + kPollInterval : absl::InfiniteDuration();
}

Deadline Deadline::WithHook(std::function<bool()> interrupted) const {
  Deadline other(timeout_, std::move(interrupted));
  other.end_ = end_;
  return other;
}

absl::Status Deadline::Check() {
  if (!status_.ok()) return status_;
  const absl::Duration now = SteadyNow();
  if (now >= end_) {
    status_ = absl::DeadlineExceededError(
        absl::StrCat("no answer within ", absl::FormatDuration(timeout_)));
  } else if (now >= next_poll_) {
    next_poll_ = now + kPollInterval;
    if (interrupted_()) status_ = absl::CancelledError("the call was cancelled");
  }
  if (status_.ok() && now >= attempt_end_) return absl::UnavailableError("it did not answer");
  return status_;
}

absl::Status Deadline::Sleep(absl::Duration pause) {
  for (const absl::Duration wake = SteadyNow() + pause; Check().ok() && SteadyNow() < wake;) {
    absl::SleepFor(std::min(wake - SteadyNow(), Patience()));
  }
  return Check();
}

absl::Duration Deadline::Patience() const {
  return std::clamp(std::min({end_, attempt_end_, next_poll_}) - SteadyNow(), absl::ZeroDuration(),
                    absl::Hours(1));
}

}  // namespace embedserve
