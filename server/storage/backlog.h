#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "format.pb.h"
#include "server/storage/file_system.h"
#include "server/storage/replication.h"

namespace embedserve::server {

// A checkpoint and the log that follows it, for a copy to catch up from. While it lives, its store
// removes none of those files.
class Backlog {
 public:
  Backlog(FileSystem& files, format::Root root, std::optional<Path> checkpoint, Path log,
          std::shared_ptr<const void> pin)
      : files_(files),
        root_(std::move(root)),
        checkpoint_(std::move(checkpoint)),
        log_(std::move(log)),
        pin_(std::move(pin)) {
    Rewind();
  }

  const format::Root& root() const { return root_; }
  const std::optional<Path>& checkpoint() const { return checkpoint_; }

  // Passes on the writes after `from` and up to `to`, which must be in sealed segments. Each call
  // goes on from where the last ended. It is NOT_FOUND, and has passed on nothing, if the log does
  // not lead through `from`; and ABORTED if it does not lead on to `to`.
  absl::Status Read(Mark from, Mark to, Segment::Replay visit);

 private:
  void Rewind() {
    segment_ = root_.segment();
    start_ = Mark::Of(root_.mark());
  }

  FileSystem& files_;
  const format::Root root_;
  const std::optional<Path> checkpoint_;
  const Path log_;
  const std::shared_ptr<const void> pin_;
  uint64_t segment_ = 0;
  Mark start_;  // Of that segment.
};

}  // namespace embedserve::server
