#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "peer.pb.h"
#include "server/batching/engine.h"
#include "server/cluster/timing.h"

namespace embedserve::server {

// The end of a cell that takes its primary's calls. Thread-safe.
class Replica {
 public:
  static constexpr int64_t kNoTerm = INT64_MAX;

  explicit Replica(Engine& engine) : engine_(engine) {}

  absl::StatusOr<peer::Response> Serve(const peer::Request& request);

  // Primaries of earlier terms are refused.
  void AcceptFrom(int64_t term);
  // Whether a primary may still count on this copy not taking over.
  bool IsBound() const;
  // How old the newest state of the primary is that this copy is known to have reached.
  absl::Duration lag() const;

  // Held while the tables are changed other than by callers' writes.
  absl::Mutex& changing() { return changing_; }

 private:
  absl::Status CheckTerm(int64_t term) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckSender(const peer::Request& request);
  absl::Status Pulse(const peer::Request& request);
  absl::StatusOr<peer::Response> Hello(const peer::Request& request);
  absl::Status Append(const peer::Request::Append& append) ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);
  absl::Status Upload(const peer::Request::Upload& upload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(uploading_);
  absl::Status Install(const peer::Request::Install& install);
  Mark Reached();

  Engine& engine_;

  absl::Mutex changing_;
  std::string unfinished_ ABSL_GUARDED_BY(changing_);  // The first parts of a record.

  absl::Mutex uploading_;
  std::unique_ptr<File> incoming_ ABSL_GUARDED_BY(uploading_);

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(changing_);
  int64_t first_term_ ABSL_GUARDED_BY(mutex_) = kNoTerm;
  int64_t last_term_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t session_ ABSL_GUARDED_BY(mutex_) = 0;
  // The process before this one may just have made a promise.
  absl::Duration promised_at_ ABSL_GUARDED_BY(mutex_) = Uptime();
  uint64_t position_ ABSL_GUARDED_BY(mutex_) = 0;
  // When the primary was at positions that this copy has yet to reach.
  std::deque<std::pair<uint64_t, absl::Duration>> ahead_ ABSL_GUARDED_BY(mutex_);
  absl::Duration reached_at_ ABSL_GUARDED_BY(mutex_) = -absl::InfiniteDuration();
};

}  // namespace embedserve::server
