#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/tables/step.h"

namespace embedserve::server {

inline absl::Status Restored() {
  return absl::AbortedError("a snapshot was restored; the step was not applied");
}

inline double NormType(const v1::MeasureStepRequest& request) {
  return request.has_norm_type() ? request.norm_type() : 2;
}

// Holds the pieces of steps, and the calls of ranks that wait for each other. Thread-safe.
class Staging {
 public:
  // How long a step is kept after its last call, also to tell a late rank why it was not applied.
  static constexpr absl::Duration kLifetime = absl::Minutes(1);

  enum class Purpose : uint8_t { kMeasure, kCommit };

  struct Outcome {
    bool skipped = false;  // A rank overflowed.
    int64_t saturated = 0;
    double norm = 0;
  };
  using Done = std::function<void(const absl::StatusOr<Outcome>&)>;

  // One rank's call. A measurement's fields are put into this form too.
  using Vote = std::shared_ptr<const v1::CommitStepRequest>;

  // A piece; or, in the cell that leads a cluster's step, a note of where it is.
  struct Piece {
    std::shared_ptr<const Gradients> gradients;
    std::vector<int> cells;
  };

  // A rank's call, and the pieces that it names.
  struct Ballot {
    Vote vote;
    std::vector<Piece> pieces;
  };

  // `if_lost` tells a caller whose piece is missing what follows from that.
  Staging(int64_t max_bytes, std::shared_ptr<kernels::Budget> memory,
          std::string if_lost = "nothing was applied")
      : max_bytes_(max_bytes), memory_(std::move(memory)), if_lost_(std::move(if_lost)) {}

  static absl::StatusOr<Vote> VoteOf(const v1::MeasureStepRequest& request);

  // Replaces any earlier piece of the same name, so that a retry is harmless.
  absl::Status Add(const v1::Piece& name, Piece piece, absl::Time now);
  // Null unless it is staged.
  std::shared_ptr<const Gradients> Find(uint64_t step_id, int rank, int index, absl::Time now);
  // Drops a step's pieces.
  void Discard(uint64_t step_id);

  // Calls `done` once, when the outcome is known. The call that completes the ranks gets their
  // ballots, and must then call Settle.
  std::optional<std::vector<Ballot>> Join(Purpose purpose, const Vote& vote, Done done,
                                          absl::Time now);
  void Settle(Purpose purpose, uint64_t step_id, const absl::StatusOr<Outcome>& outcome);

  // Whether all ranks have joined a commit that is not yet settled.
  bool IsCommitting(uint64_t step_id);

  // Ends the steps that have waited too long for a rank, and forgets those left idle.
  void Expire(absl::Time now);
  // Ends every step that is not being committed.
  void AbortAll(const absl::Status& reason);
  // The same, but forgets them, so that they may be sent again.
  void Clear(const absl::Status& reason);
  // From now on, Expire ends every wait.
  void Close();

 private:
  struct Meeting {
    std::map<int, Vote> votes;
    std::vector<Done> waiting;
    absl::Time deadline = absl::InfiniteFuture();
    bool complete = false;
    std::optional<absl::StatusOr<Outcome>> outcome;
  };

  struct Step {
    absl::Time last_call;
    int64_t bytes = 0;
    kernels::Charge charge;
    std::map<int, std::map<int, Piece>> pieces;  // By rank and index.
    Meeting meetings[2];                         // By purpose.

    Meeting& operator[](Purpose purpose) { return meetings[static_cast<int>(purpose)]; }
  };

  // Answers that are given once the lock has been released.
  class Answers;

  absl::Status CheckVote(Step& step, Purpose purpose, const v1::CommitStepRequest& vote) const;
  void DropPieces(Step& step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(Step& step, Purpose purpose, const absl::StatusOr<Outcome>& outcome, Answers& answers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t max_bytes_;
  const std::shared_ptr<kernels::Budget> memory_;
  const std::string if_lost_;
  absl::Mutex mutex_;
  absl::node_hash_map<uint64_t, Step> steps_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace embedserve::server
