#include "client/throttle.h"

#include <algorithm>
#include <cmath>

#include "proto/overload.h"

namespace embedserve {
namespace {

constexpr absl::Duration kMemory = absl::Seconds(2);
constexpr absl::Duration kCalm = absl::Seconds(10);  // With no refusal, it ends.
constexpr double kSentPerAnswer = 1.5;

}  // namespace

absl::Status Throttle::Admit(absl::Duration now) {
  const absl::MutexLock lock(&mutex_);
  if (now > refused_at_ + kCalm) return absl::OkStatus();
  // By chance, or clients that began together would go on sending together.
  if (absl::Uniform(random_, 0.0, wanted_) <= kSentPerAnswer * answered_ + 1) {
    return absl::OkStatus();
  }
  Count(/*answered=*/false, now);
  return Overloaded("it has refused most calls lately, so this one was not sent");
}

void Throttle::Note(const absl::Status& outcome, absl::Duration now) {
  const absl::MutexLock lock(&mutex_);
  if (IsOverloaded(outcome)) refused_at_ = now;
  Count(!IsOverloaded(outcome) && !absl::IsDeadlineExceeded(outcome), now);
}

void Throttle::Count(bool answered, absl::Duration now) {
  now = std::max(now, counted_at_);  // Threads read the clock before they get the lock.
  const double kept = std::exp(-absl::FDivDuration(now - counted_at_, kMemory));
  counted_at_ = now;
  wanted_ = kept * wanted_ + 1;
  answered_ = kept * answered_ + (answered ? 1 : 0);
}

}  // namespace embedserve
