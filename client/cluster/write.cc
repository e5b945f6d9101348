#include "client/cluster/write.h"

#include <algorithm>
#include <utility>

#include "client/cluster/with_write.h"
#include "client/transport.h"
#include "proto/status.h"

namespace embedserve {

v1::WriteId Tickets::NewId() {
  v1::WriteId id;
  id.set_client(sender_);
  id.set_sequence(++sequence_);
  id.set_first_attempt(true);
  return id;
}

v1::Span Tickets::Open() {
  v1::Span span;
  span.set_sender(sender_);
  const absl::MutexLock lock(&mutex_);
  span.set_ticket(*open_.insert(++last_).first);
  span.set_oldest_open(*open_.begin());
  return span;
}

void Tickets::Close(const v1::Span& span) {
  const absl::MutexLock lock(&mutex_);
  open_.erase(span.ticket());
}

Write::Write(Tickets& tickets, const v1::WriteId* id)
    : tickets_(tickets), id_(id != nullptr ? *id : tickets.NewId()) {}

Write::~Write() {
  if (span_) tickets_.Close(*span_);
}

absl::StatusOr<int64_t> Write::Send(std::span<Parcel> parts, Errand& errand) {
  const uint64_t epoch = errand.map().epoch();
  if (std::exchange(epoch_, epoch) != epoch) applied_.clear();
  // A cell that has applied the write would only acknowledge whatever else it were sent.
  for (const Parcel& part : parts) {
    const auto earlier = applied_.find(part.call.cell());
    if (earlier == applied_.end() || earlier->second == errand.GenerationsIn(part.call.cell()))
      continue;
    return absl::AbortedError("a table was replaced while this write was on its way");
  }
  id_.clear_span();
  if (parts.size() > 1) {
    if (!span_) span_ = tickets_.Open();
    *id_.mutable_span() = *span_;
    for (const Parcel& part : parts) id_.mutable_span()->add_cells(part.call.cell());
  }
  for (Parcel& part : parts) {
    WithWrite(part.call, [this](auto& write) { *write.mutable_write_id() = id_; });
  }
  const absl::Status status = errand.Deliver(parts);
  int64_t saturated = 0;
  for (const Parcel& part : parts) {
    saturated += part.answer.push().saturated() + part.answer.upsert().saturated();
    if (status.ok()) continue;
    if (part.status.ok()) applied_[part.call.cell()] = errand.GenerationsIn(part.call.cell());
    in_doubt_ |= parts.size() > 1 && (IsLost(part.status) || absl::IsDeadlineExceeded(part.status));
  }
  if (status.ok()) return saturated;
  // A restore undoes the parts that came before it.
  if (std::ranges::any_of(parts, [](const Parcel& part) { return part.answer.outdated(); })) {
    applied_.clear();
  }
  return status;
}

absl::Status Write::Explain(const absl::Status& failure) const {
  if (applied_.empty() && !in_doubt_) return failure;
  return Prefixed(failure, "the write may have been applied in part: ");
}

}  // namespace embedserve
