#include "server/cluster/replica.h"

#include "proto/status.h"
#include "server/cluster/shipper.h"

namespace embedserve::server {

void Replica::AcceptFrom(int64_t term) {
  const absl::MutexLock lock(&mutex_);
  first_term_ = term;
}

bool Replica::IsBound() const {
  const absl::MutexLock lock(&mutex_);
  return Uptime() < promised_at_ + kPromise;
}

absl::Duration Replica::lag() const {
  const absl::MutexLock lock(&mutex_);
  const absl::Duration age = Uptime() - reached_at_;
  return ahead_.empty() && age < 2 * kPulsePeriod ? absl::ZeroDuration() : age;
}

absl::Status Replica::CheckTerm(int64_t term) {
  if (term < first_term_ || term < last_term_) {
    return absl::UnavailableError("it does not follow this primary");
  }
  last_term_ = term;
  return absl::OkStatus();
}

absl::Status Replica::CheckSender(const peer::Request& request) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(CheckTerm(request.term()));
  if (request.has_hello()) session_ = request.session();
  if (request.session() == session_) return absl::OkStatus();
  return absl::UnavailableError("it has started anew");
}

absl::StatusOr<peer::Response> Replica::Serve(const peer::Request& request) {
  if (request.has_hello()) return Hello(request);
  if (request.has_pulse()) {
    RETURN_IF_ERROR(Pulse(request));
  } else if (request.has_upload()) {
    const absl::MutexLock lock(&uploading_);
    RETURN_IF_ERROR(CheckSender(request));
    RETURN_IF_ERROR(Upload(request.upload()));
  } else {
    const absl::MutexLock lock(&changing_);
    RETURN_IF_ERROR(CheckSender(request));
    RETURN_IF_ERROR(request.has_install() ? Install(request.install()) : Append(request.append()));
    Reached();
  }
  return peer::Response();
}

absl::Status Replica::Pulse(const peer::Request& request) {
  constexpr size_t kMostRemembered = 1 << 16;
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(CheckTerm(request.term()));
  promised_at_ = Uptime();
  if (request.pulse().position() <= position_) {
    reached_at_ = promised_at_;
    ahead_.clear();
  } else if (ahead_.size() < kMostRemembered) {
    ahead_.emplace_back(request.pulse().position(), promised_at_);
  }
  return absl::OkStatus();
}

Mark Replica::Reached() {
  const Mark mark = engine_.store().writer().End();
  const absl::MutexLock lock(&mutex_);
  position_ = mark.position;
  for (; !ahead_.empty() && ahead_.front().first <= position_; ahead_.pop_front()) {
    reached_at_ = ahead_.front().second;
  }
  return mark;
}

absl::StatusOr<peer::Response> Replica::Hello(const peer::Request& request) {
  const absl::MutexLock lock(&changing_);
  RETURN_IF_ERROR(CheckSender(request));
  unfinished_.clear();
  RETURN_IF_ERROR(engine_.store().Secure());
  ASSIGN_OR_RETURN(const v1::ListSnapshotsResponse listed, engine_.store().ListSnapshots());
  peer::Response response;
  *response.mutable_snapshots() = listed.snapshots();
  // After an install that failed half-way it has no tables, and so matches no primary.
  const bool whole = engine_.catalog().available().ok();
  *response.mutable_mark() = (whole ? Reached() : Mark{.position = UINT64_MAX}).Saved();
  return response;
}

absl::Status Replica::Append(const peer::Request::Append& append) {
  for (const peer::Request::Part& part : append.parts()) {
    const std::string& bytes = part.bytes().data();
    if (!part.has_unix_micros() || !unfinished_.empty()) unfinished_ += bytes;
    if (!part.has_unix_micros()) continue;
    const std::string joined = std::exchange(unfinished_, {});
    RETURN_IF_ERROR(engine_.store().Follow(
        std::as_bytes(std::span(joined.empty() ? bytes : joined)), part.unix_micros()));
  }
  return engine_.store().Secure();
}

absl::Status Replica::Upload(const peer::Request::Upload& upload) {
  if (upload.offset() == 0) {
    ASSIGN_OR_RETURN(incoming_, engine_.store().OpenIncoming(upload.name()));
  }
  if (incoming_ == nullptr || upload.offset() < 0) return Invalid("the upload has no start");
  const auto bytes = std::as_bytes(std::span(upload.bytes().data()));
  RETURN_IF_ERROR(incoming_->Write(upload.offset(), bytes));
  RETURN_IF_ERROR(incoming_->WriteBehind(upload.offset() + std::ssize(bytes)));
  if (!upload.last()) return absl::OkStatus();
  return engine_.store().KeepIncoming(*std::exchange(incoming_, nullptr));
}

absl::Status Replica::Install(const peer::Request::Install& install) {
  return engine_.RunWithStore([&](Store& store) {
    absl::Status status =
        store.Become(install.has_snapshot() ? std::optional(install.snapshot()) : std::nullopt,
                     install.origin());
    v1::DeleteSnapshotRequest transit;
    transit.set_name(kTransitSnapshot);
    store.DeleteSnapshot(transit).IgnoreError();
    return status;
  });
}

}  // namespace embedserve::server
