#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/tables/push.h"

namespace embedserve::server {

// Holds the pieces of steps until they are committed. Thread-safe.
class Staging {
 public:
  static constexpr absl::Duration kLifetime = absl::Minutes(1);  // From a step's latest piece.

  explicit Staging(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Replaces any earlier piece of the same name, so that a retry is harmless.
  absl::Status Add(std::shared_ptr<const Gradients> piece, absl::Time now);

  // Forgets the step, and returns its pieces in order if it has exactly those that `commit` counts.
  absl::StatusOr<Push::Pieces> Take(const v1::CommitStepRequest& commit, absl::Time now);

  void DropExpired(absl::Time now);

 private:
  struct Step {
    absl::Time expiry;
    int64_t bytes = 0;
    std::map<int, std::shared_ptr<const Gradients>> pieces;
  };

  const int64_t max_bytes_;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Step> steps_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embedserve::server
