// Keeps from an overloaded server most of the reads that it would refuse, since just receiving them
// takes time that others need.
#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/deadline.h"
#include "proto/status.h"

namespace embedserve {

// While the server says that it is overloaded, it is sent half as many again as it has lately
// answered. Thread-safe.
class Throttle {
 public:
  // Gives what `send` does, which is a StatusOr, unless the read is held back.
  template <class Send>
  auto Run(Send send) -> decltype(send()) {
    RETURN_IF_ERROR(Admit(SteadyNow()));
    auto result = send();
    Note(result.status(), SteadyNow());
    return result;
  }

  // Its two halves.
  absl::Status Admit(absl::Duration now);
  void Note(const absl::Status& outcome, absl::Duration now);

 private:
  void Count(bool answered, absl::Duration now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  absl::Duration refused_at_ ABSL_GUARDED_BY(mutex_) = -absl::InfiniteDuration();
  absl::Duration counted_at_ ABSL_GUARDED_BY(mutex_);
  double wanted_ ABSL_GUARDED_BY(mutex_) = 0;  // These two fade with time.
  double answered_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::InsecureBitGen random_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
