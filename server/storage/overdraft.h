#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/budget.h"

namespace embedserve::server {

// Lifts a budget's limit while it lives. Data that has been accepted must load again, though a
// replay grows tables in other steps and the limit may have moved since. Stores that share a budget
// may each have one.
class Overdraft {
 public:
  explicit Overdraft(kernels::Budget& budget) : budget_(budget) {
    const absl::MutexLock lock(&mutex_);
    Lifted& lifted = lifted_[&budget];
    if (lifted.holders++ == 0) lifted.limit = budget.SetLimit(INT64_MAX);
  }
  Overdraft(const Overdraft&) = delete;
  Overdraft& operator=(const Overdraft&) = delete;
  ~Overdraft() {
    const absl::MutexLock lock(&mutex_);
    Lifted& lifted = lifted_[&budget_];
    if (--lifted.holders == 0) budget_.SetLimit(lifted.limit);
  }

 private:
  struct Lifted {
    int holders;
    int64_t limit;
  };

  static inline absl::Mutex mutex_{absl::kConstInit};
  static inline absl::flat_hash_map<const kernels::Budget*, Lifted> lifted_;
  kernels::Budget& budget_;
};

}  // namespace embedserve::server
