#include "server/storage/backlog.h"

#include "proto/status.h"
#include "server/storage/log.h"

namespace embedserve::server {

absl::Status Backlog::Read(Mark from, Mark to, Segment::Replay visit) {
  const absl::Status diverged = absl::NotFoundError("the log does not lead through the copy's");
  const absl::Status rewritten = absl::AbortedError("the tables have been replaced");
  if (from.position < start_.position || from.position > to.position) return diverged;
  Mark mark = start_;
  bool joined = mark == from;
  bool arrived = mark == to;
  const auto pass = [&](std::span<const std::byte> payload, int64_t unix_micros) {
    if (joined && mark.position < to.position) RETURN_IF_ERROR(visit(payload, unix_micros));
    mark = mark.After(payload, unix_micros);
    joined |= mark == from;
    arrived |= mark == to;
    return absl::OkStatus();
  };
  while (mark.position < to.position) {
    start_ = mark;
    ASSIGN_OR_RETURN(const Segment read, Segment::Open(files_, Log::PathOf(log_, segment_), pass));
    if (!read.sealed()) return rewritten;
    if (mark.position < to.position) ++segment_;
  }
  if (joined) return arrived ? absl::OkStatus() : rewritten;
  Rewind();
  return diverged;
}

}  // namespace embedserve::server
