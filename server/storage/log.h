#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/storage/file_system.h"
#include "server/storage/segment.h"

namespace embedserve::server {

// The write-ahead log: a folder of numbered segments. Thread-safe.
class Log {
 public:
  static constexpr uint64_t kFirstSegment = 1;

  using Position = std::pair<uint64_t, int64_t>;  // A segment, and an offset in it.

  static Path PathOf(const Path& folder, uint64_t segment);
  // Makes an empty log, unless `folder` has one with records, which is DATA_LOSS.
  static absl::Status Create(FileSystem& files, const Path& folder);
  // Replays the segments from `first` on, and makes what it replayed durable. It is DATA_LOSS if
  // they end before `reach`.
  static absl::StatusOr<std::unique_ptr<Log>> Open(FileSystem& files, const Path& folder,
                                                   uint64_t first, Position reach,
                                                   Segment::Replay replay);

  // A failure leaves no record, and a later append may succeed.
  absl::Status Append(Record& record, bool sync_follows);
  // Makes all earlier appends durable. Appends can go on meanwhile.
  absl::Status Sync();
  // Starts a new segment and returns its number. Nobody may append meanwhile.
  absl::StatusOr<uint64_t> Rotate();
  // The end of the last write.
  Position End();
  void RemoveBefore(uint64_t segment);

  // After a failed sync nothing is known about what is on disk, so all else fails until a restart.
  // A cause that is UNAVAILABLE, which means that one is coming, is passed on as it is.
  absl::Status health() const;
  void Fail(const absl::Status& cause);

 private:
  Log(FileSystem& files, Path folder, uint64_t number, Segment segment)
      : files_(files), folder_(std::move(folder)), number_(number), segment_(std::move(segment)) {}

  absl::Status SyncFile(File& file);

  FileSystem& files_;
  const Path folder_;
  absl::Mutex syncing_;  // Of two syncs at once, only one would hear of a failure.
  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(syncing_);
  uint64_t number_ ABSL_GUARDED_BY(syncing_);
  Segment segment_ ABSL_GUARDED_BY(mutex_);
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
