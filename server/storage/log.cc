#include "server/storage/log.h"

#include <spdlog/spdlog.h>

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/metrics/metrics.h"
#include "server/storage/framing.h"

namespace embedserve::server {
namespace {

constexpr absl::string_view kSuffix = ".log";

absl::StatusOr<std::vector<uint64_t>> ListSegments(FileSystem& files, const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  std::vector<uint64_t> segments;
  for (absl::string_view name : names) {
    uint64_t number = 0;
    if (absl::ConsumeSuffix(&name, kSuffix) && absl::SimpleAtoi(name, &number)) {
      segments.push_back(number);
    }
  }
  return segments;
}

// A crash can leave an empty segment that nothing leads to yet, but never one with records.
absl::Status CheckNoneAfter(FileSystem& files, const Path& folder, uint64_t last,
                            const std::string& otherwise) {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> segments, ListSegments(files, folder));
  for (const uint64_t number : segments) {
    if (number <= last) continue;
    ASSIGN_OR_RETURN(const Segment segment,
                     Segment::Open(files, Log::PathOf(folder, number),
                                   [](auto...) { return absl::OkStatus(); }));
    if (number > last + 1 || segment.dirty() || segment.sealed()) {
      return absl::DataLossError(absl::StrCat(otherwise, ", but the log goes on in ",
                                              Log::PathOf(folder, number).string()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Path Log::PathOf(const Path& folder, uint64_t segment) {
  return folder / absl::StrCat(absl::Dec(segment, absl::kZeroPad10), kSuffix);
}

absl::Status Log::Create(FileSystem& files, const Path& folder) {
  RETURN_IF_ERROR(CheckNoneAfter(files, folder, kFirstSegment - 1, "it is missing"));
  return Segment::Create(files, PathOf(folder, kFirstSegment)).status();
}

absl::StatusOr<std::unique_ptr<Log>> Log::Open(FileSystem& files, const Path& folder,
                                               uint64_t first, Position reach,
                                               Segment::Replay replay) {
  for (uint64_t number = first;; ++number) {
    ASSIGN_OR_RETURN(Segment segment, Segment::Open(files, PathOf(folder, number), replay));
    const std::shared_ptr<File> file = segment.file();
    if (!segment.sealed()) {
      if (Position(number, segment.size()) < reach) {
        return Damaged(*file, segment.size(), "the log went further when the server last stopped");
      }
      RETURN_IF_ERROR(
          CheckNoneAfter(files, folder, number,
                         absl::StrCat(file->path().string(), " ends at offset ", segment.size())));
      RETURN_IF_ERROR(file->Truncate(segment.size()));
    }
    // After a kill, what was just read may be in memory alone.
    RETURN_IF_ERROR(file->Sync());
    if (segment.sealed()) continue;
    if (segment.dirty()) segment.MarkSynced(segment.size());
    return std::unique_ptr<Log>(new Log(files, folder, number, std::move(segment)));
  }
}

absl::Status Log::Append(Record& record, bool sync_follows) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(health_);
  return segment_.Append(record, sync_follows);
}

absl::Status Log::Sync() {
  const absl::MutexLock syncing(&syncing_);
  std::shared_ptr<File> file;
  int64_t size = 0;
  {
    const absl::MutexLock lock(&mutex_);
    if (!health_.ok() || !segment_.dirty()) return health_;
    file = segment_.file();
    size = segment_.size();
  }
  RETURN_IF_ERROR(SyncFile(*file));
  const absl::MutexLock lock(&mutex_);
  segment_.MarkSynced(size);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Log::Rotate() {
  RETURN_IF_ERROR(Sync());
  const absl::MutexLock syncing(&syncing_);
  ASSIGN_OR_RETURN(Segment next, Segment::Create(files_, PathOf(folder_, number_ + 1)));
  std::shared_ptr<File> sealed;
  {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(segment_.Seal());
    sealed = std::exchange(segment_, std::move(next)).file();
  }
  RETURN_IF_ERROR(SyncFile(*sealed));
  return ++number_;
}

Log::Position Log::End() {
  const absl::MutexLock syncing(&syncing_);
  const absl::MutexLock lock(&mutex_);
  return {number_, segment_.payloads_end()};
}

void Log::RemoveBefore(uint64_t segment) {
  for (const uint64_t number : ListSegments(files_, folder_).value_or(std::vector<uint64_t>())) {
    if (number < segment) files_.Remove(PathOf(folder_, number)).IgnoreError();
  }
}

absl::Status Log::SyncFile(File& file) {
  const absl::Time start = absl::Now();
  if (const absl::Status status = file.Sync(); !status.ok()) Fail(status);
  metrics::CountLogSync(absl::Now() - start);
  return health();
}

absl::Status Log::health() const {
  const absl::MutexLock lock(&mutex_);
  return health_;
}

void Log::Fail(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  if (!health_.ok()) return;
  health_ = absl::IsUnavailable(cause)
                ? cause
                : absl::InternalError(absl::StrCat(
                      "writes are refused until the server is restarted: ", cause.message()));
  spdlog::critical("{}", std::string(health_.message()));
}

}  // namespace embedserve::server
