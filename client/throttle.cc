#include "client/throttle.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/deadline.h"
#include "proto/overload.h"

namespace embedserve {
namespace {

constexpr absl::Duration kMemory = absl::Seconds(2);
constexpr double kSentPerAnswer = 1.5;
constexpr int kAnswersToEnd = 4;  // In a row. The counts stay, so one refusal starts it again.

}  // namespace

absl::Status Throttle::Run(absl::FunctionRef<absl::Status()> send) {
  RETURN_IF_ERROR(Admit(SteadyNow()));
  absl::Status outcome = send();
  Note(outcome, SteadyNow());
  return outcome;
}

absl::Status Throttle::Admit(absl::Duration now) {
  const absl::MutexLock lock(&mutex_);
  if (doubts_ == 0) return absl::OkStatus();
  Fade(now);
  // By chance, or clients that began together would go on sending together.
  if (absl::Uniform(random_, 0.0, wanted_) <= kSentPerAnswer * answered_ + 1) {
    return absl::OkStatus();
  }
  ++wanted_;
  return Overloaded("it has refused most calls lately, so this one was not sent");
}

void Throttle::Note(const absl::Status& outcome, absl::Duration now) {
  const absl::MutexLock lock(&mutex_);
  Fade(now);
  ++wanted_;
  if (IsOverloaded(outcome)) {
    doubts_ = kAnswersToEnd;
  } else if (!absl::IsDeadlineExceeded(outcome)) {
    ++answered_;
    doubts_ = std::max(doubts_ - 1, 0);
  }
}

void Throttle::Fade(absl::Duration now) {
  if (now <= faded_at_) return;  // Threads read the clock before they get the lock.
  const double kept = std::exp(-absl::FDivDuration(now - std::exchange(faded_at_, now), kMemory));
  wanted_ *= kept;
  answered_ *= kept;
}

}  // namespace embedserve
