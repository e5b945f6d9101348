#include "server/cluster/feed.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace embedserve::server {
namespace {

// What waits in memory for a copy that writes do not wait for.
constexpr int64_t kMostQueuedBytes = 64 << 20;

int64_t CostOf(const Record& record) { return std::ssize(record.payload()) + 2 * kPageBytes; }

absl::Status Stopped() { return absl::CancelledError("the feed has been stopped"); }

}  // namespace

Feed::Feed(FeedSource& source, Target target)
    : source_(source),
      target_(std::move(target)),
      base_(source.mark),
      shipper_(source.peers, target_.address, Header(), source.store,
               [this] {
                 const absl::ReaderMutexLock lock(&source_.mutex);
                 return stopping_ || !Answers();
               }),
      pulse_([this] { Pulse(); }),
      sender_([this] { Send(); }) {}

Feed::~Feed() {
  const absl::MutexLock lock(&source_.mutex);
  Stop();
}

peer::Request Feed::Header() const {
  peer::Request header;
  header.set_member(target_.member);
  header.set_cell(source_.cell);
  header.set_term(source_.term);
  return header;
}

void Feed::Add(const Record& record) {
  if (!required && (!queueing_ || queued_bytes_ > kMostQueuedBytes)) return Restart();
  absl::StatusOr<kernels::Charge> charge = source_.memory.Take(required ? 0 : CostOf(record));
  if (!charge.ok()) return Restart();
  queue_.push_back({record, source_.mark, *std::move(charge)});
  queued_bytes_ += CostOf(record);
}

void Feed::Restart() {
  queue_.clear();
  queued_bytes_ = 0;
  base_ = source_.mark;
  SetState(State::kBehind);
}

void Feed::PopFront() {
  base_ = queue_.front().after;
  queued_bytes_ -= CostOf(queue_.front().record);
  queue_.pop_front();
}

void Feed::SetState(State state) {
  if (std::exchange(state_, state) != state) source_.on_change();
}

void Feed::Pulse() {
  peer::Request request = Header();
  const absl::MutexLock lock(&source_.mutex);
  for (absl::Duration pause = absl::Milliseconds(10); !stopping_;) {
    request.mutable_pulse()->set_position(source_.confirmed);
    source_.mutex.Unlock();
    const absl::Duration asked_at = Uptime();
    Deadline deadline(kSilence, [this] {
      const absl::ReaderMutexLock reading(&source_.mutex);
      return stopping_;
    });
    const absl::Status status =
        source_.peers.Ask(target_.address, WireMessage(request), deadline).status();
    source_.mutex.Lock();
    if (status.ok()) {
      if (!Promised() || !Answers()) source_.on_change();
      asked_at_ = asked_at;
      heard_at_ = Uptime();
    }
    // A new copy is not there at once, and is needed soon.
    pause = status.ok() ? kPulsePeriod : std::min(2 * pause, kPulsePeriod);
    source_.mutex.AwaitWithTimeout(absl::Condition(&stopping_), pause);
  }
  --running_;
}

void Feed::Send() {
  const absl::Duration started = Uptime();
  bool warned = false;
  const absl::MutexLock lock(&source_.mutex);
  for (absl::Duration pause; !stopping_;) {
    queueing_ = true;
    const absl::Duration began = Uptime();
    source_.mutex.Unlock();
    const absl::Status status = RunSession();
    source_.mutex.Lock();
    // A copy that is being opened refuses for a moment, which is no news.
    const bool lasting = Uptime() > started + absl::Seconds(2);
    if (!stopping_ && (was_live_ || (lasting && !warned))) {
      warned = true;
      spdlog::warn("cell {}: cannot feed its copy at {}: {}", source_.cell, target_.address,
                   std::string(status.message()));
    }
    problem_ = std::string(status.message());
    queueing_ = false;
    // A backup keeps its queue, since without etcd it cannot be dropped in order to catch up.
    required ? SetState(State::kBehind) : Restart();
    // A copy that has been away is tried as soon as it is back. One that refuses is spared.
    const absl::Duration ended = Uptime();
    const bool away = !Answers() || !Promised();
    pause = std::exchange(was_live_, false)
                ? absl::Milliseconds(20)
                : std::min(2 * pause + absl::Milliseconds(20), absl::Seconds(1));
    if (std::exchange(was_installing_, false)) pause += 4 * (ended - began);
    const auto due = [&] { return stopping_ || (away && asked_at_ > ended); };
    source_.mutex.AwaitWithTimeout(absl::Condition(&due), pause);
  }
  --running_;
}

absl::Status Feed::RunSession() {
  ASSIGN_OR_RETURN(Mark theirs, shipper_.Greet());
  std::optional<Backlog> backlog;
  while (true) {
    ASSIGN_OR_RETURN(const bool live, GoLive(theirs));
    if (live) break;
    RETURN_IF_ERROR(CatchUp(theirs, backlog));
  }
  backlog.reset();
  return Stream();
}

absl::StatusOr<bool> Feed::GoLive(Mark theirs) {
  source_.mutex.Lock();
  const int64_t snapshots = source_.snapshots;
  source_.mutex.Unlock();
  if (!target_.follower) {
    ASSIGN_OR_RETURN(const auto missing, shipper_.MissingSnapshots());
    if (!missing.empty()) return false;
  }
  const absl::MutexLock lock(&source_.mutex);
  if (std::ranges::count(queue_, theirs, &Entry::after) > 0) {
    while (base_ != theirs) PopFront();
  }
  if (theirs != base_ || snapshots != source_.snapshots) return false;
  problem_.clear();
  was_live_ = matched_ = true;
  was_installing_ = false;
  SetState(State::kLive);
  return true;
}

// One round. What is written meanwhile waits in the queue, if it fits.
absl::Status Feed::CatchUp(Mark& theirs, std::optional<Backlog>& backlog) {
  {
    // A copy that may take over is never set back, and writes never wait for a copy like this.
    const absl::MutexLock lock(&source_.mutex);
    SetState(State::kBehind);
    const auto dropped = [this] { return !required || stopping_; };
    source_.mutex.Await(absl::Condition(&dropped));
    if (stopping_) return Stopped();
  }
  if (!target_.follower) RETURN_IF_ERROR(shipper_.SendSnapshots());
  if (!backlog) backlog.emplace(source_.store.OpenBacklog());
  source_.mutex.Lock();
  Restart();
  const Mark end = base_;
  source_.mutex.Unlock();
  if (theirs == end) return absl::OkStatus();

  RETURN_IF_ERROR(source_.store.SealLog());
  const absl::Status read = backlog->Read(
      theirs, end, [&](auto payload, int64_t time) { return shipper_.Add(payload, time); });
  if (absl::IsNotFound(read) && theirs != Mark::Of(backlog->root().mark())) {
    spdlog::info("cell {}: copying all of it to {}", source_.cell, target_.address);
    theirs = Mark::Of(backlog->root().mark());
    was_installing_ = true;
    return shipper_.Install(*backlog);
  }
  RETURN_IF_ERROR(read);
  theirs = end;
  return shipper_.Flush();
}

absl::Status Feed::Stream() {
  // A follower gets only what cannot be undone.
  const auto due = [this](const Entry& entry) {
    return !target_.follower || entry.after.position <= source_.confirmed;
  };
  const auto has_work = [&] {
    return stopping_ || state_ != State::kLive || (!queue_.empty() && due(queue_.front()));
  };
  std::vector<Record> batch;
  const absl::MutexLock lock(&source_.mutex);
  while (true) {
    // Even with nothing to send, a copy whose server has started again is soon found out.
    const bool idle = !source_.mutex.AwaitWithTimeout(absl::Condition(&has_work), absl::Seconds(1));
    if (stopping_) return Stopped();
    if (state_ != State::kLive) return absl::AbortedError("it has fallen behind");
    for (size_t i = 0; i < queue_.size() && due(queue_[i]); ++i) batch.push_back(queue_[i].record);
    source_.mutex.Unlock();
    absl::Status status;
    for (const Record& record : batch) {
      if (!status.ok()) break;
      status = shipper_.Add(record.payload(), record.unix_micros, std::make_shared<Record>(record));
    }
    if (status.ok()) status = shipper_.Flush(/*even_if_empty=*/idle);
    source_.mutex.Lock();
    RETURN_IF_ERROR(status);
    for (size_t i = 0; i < batch.size() && state_ == State::kLive; ++i) PopFront();
    batch.clear();
  }
}

}  // namespace embedserve::server
