// Keeps from an overloaded server most of the reads that it would refuse, since just receiving them
// takes time that others need.
#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace embedserve {

// While the server says that it is overloaded, it is sent 1.5 times as many as it has lately
// answered. Thread-safe.
class Throttle {
 public:
  // Calls `send`, unless the read is held back.
  absl::Status Run(absl::FunctionRef<absl::Status()> send);

  // Its two halves.
  absl::Status Admit(absl::Duration now);
  void Note(const absl::Status& outcome, absl::Duration now);

 private:
  void Fade(absl::Duration now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  int doubts_ ABSL_GUARDED_BY(mutex_) = 0;  // Answers still needed to end the overload.
  absl::Duration faded_at_ ABSL_GUARDED_BY(mutex_);
  double wanted_ ABSL_GUARDED_BY(mutex_) = 0;  // These two fade with time.
  double answered_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::InsecureBitGen random_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
