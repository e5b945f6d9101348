#include "server/cluster/hold.h"

#include "proto/status.h"
#include "server/cluster/timing.h"
#include "server/cluster/view.h"

namespace embedserve::server {
namespace {

constexpr absl::Duration kLapse = absl::Seconds(10);

}  // namespace

void Hold::Note(const Mutation& mutation) {
  for (const v1::WriteId* id : mutation.ids()) {
    if (!id->has_span() || id->span().cells_size() > kMaxCells) continue;
    const v1::Span& span = id->span();
    const absl::MutexLock lock(&mutex_);
    open_.erase(open_.lower_bound({span.sender(), 0}),
                open_.lower_bound({span.sender(), span.oldest_open()}));
    open_[{span.sender(), span.ticket()}] = {*id, Uptime()};
  }
}

void Hold::Expire() {
  const absl::Duration oldest = Uptime() - absl::Minutes(1);
  const absl::MutexLock lock(&mutex_);
  std::erase_if(open_, [&](const auto& entry) { return entry.second.noted_at < oldest; });
}

std::vector<v1::WriteId> Hold::OpenWrites() const {
  std::vector<v1::WriteId> writes;
  const absl::MutexLock lock(&mutex_);
  writes.reserve(open_.size());
  for (const auto& [ticket, open] : open_) writes.push_back(open.id);
  return writes;
}

absl::Status Hold::Admit(const Mutation& mutation) const {
  const absl::MutexLock lock(&mutex_);
  if (Uptime() >= until_) return absl::OkStatus();
  for (const v1::WriteId* id : mutation.ids()) {
    if (allowed_.contains({id->client(), id->sequence()})) return absl::OkStatus();
  }
  return absl::UnavailableError("a snapshot is being cut");
}

bool Hold::held() const {
  const absl::MutexLock lock(&mutex_);
  return Uptime() < until_;
}

void Hold::Begin(int64_t generation) {
  const absl::MutexLock lock(&mutex_);
  generation_ = generation;
  until_ = Uptime() + kLapse;
  allowed_.clear();
}

absl::Status Hold::Check(int64_t generation) const {
  if (generation == generation_ && Uptime() < until_) return absl::OkStatus();
  return absl::AbortedError("a cell moved, or was slow, while the snapshot was being cut");
}

absl::Status Hold::Allow(int64_t generation,
                         const google::protobuf::RepeatedPtrField<v1::WriteId>& writes) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(Check(generation));
  until_ = Uptime() + kLapse;
  for (const v1::WriteId& id : writes) allowed_.emplace(id.client(), id.sequence());
  return absl::OkStatus();
}

absl::Status Hold::End(int64_t generation) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(Check(generation));
  until_ = {};
  return absl::OkStatus();
}

void Hold::Drop() {
  const absl::MutexLock lock(&mutex_);
  until_ = {};
}

}  // namespace embedserve::server
