#include "server/cluster/primary.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace embedserve::server {

absl::Status NotPrimary(int cell) {
  return absl::UnavailableError(absl::StrCat("it is not the primary of cell ", cell));
}

Primary::Primary(Engine& engine, Peers& peers, int cell, int64_t term,
                 std::function<void()> on_change)
    : source_{.store = engine.store(),
              .memory = *engine.catalog().shards().request_budget(),
              .peers = peers,
              .cell = cell,
              .term = term,
              .on_change = std::move(on_change),
              .mark = engine.store().writer().mark(),
              .confirmed = engine.store().writer().mark().position} {}

absl::Status Primary::Check() const {
  const absl::ReaderMutexLock lock(&source_.mutex);
  if (ended_) return NotPrimary(source_.cell);
  for (const auto& feed : feeds_) {
    if (!feed->required || (feed->Promised() && feed->matched())) continue;
    return absl::UnavailableError(absl::StrCat("it has lost touch with the backup of cell ",
                                               source_.cell, " at ", feed->target().address));
  }
  return absl::OkStatus();
}

absl::Status Primary::Admit() const {
  RETURN_IF_ERROR(Check());
  const absl::ReaderMutexLock lock(&source_.mutex);
  return closed_ ? NotPrimary(source_.cell) : absl::OkStatus();
}

void Primary::Logged(const Record& record, Mark after) {
  const absl::MutexLock lock(&source_.mutex);
  source_.mark = after;
  for (const auto& feed : feeds_) feed->Add(record);
}

// It has no timeout: the writes must not be seen until it is known that they stay.
absl::Status Primary::Confirm() {
  const auto decided = [this] {
    return ended_ || std::ranges::all_of(feeds_, [this](const auto& feed) {
             return !feed->required || feed->Has(source_.mark.position);
           });
  };
  const absl::MutexLock lock(&source_.mutex, absl::Condition(&decided));
  if (ended_) return NotPrimary(source_.cell);
  source_.confirmed = source_.mark.position;
  return absl::OkStatus();
}

void Primary::Rewritten(Mark after) {
  const absl::MutexLock lock(&source_.mutex);
  source_.mark = after;
  for (const auto& feed : feeds_) feed->Restart();
}

// A feed that is behind sends it by itself, before it goes live.
absl::Status Primary::ShareSnapshots() {
  std::vector<std::shared_ptr<Feed>> backups;
  {
    const absl::MutexLock lock(&source_.mutex);
    ++source_.snapshots;
    std::ranges::copy_if(feeds_, std::back_inserter(backups), [](const auto& feed) {
      return !feed->target().follower && (feed->required || feed->Has(0));
    });
  }
  for (const auto& feed : backups) {
    const absl::Status sent = feed->SendSnapshots();
    if (sent.ok()) continue;
    return absl::AbortedError(absl::StrCat("cell ", source_.cell, ": the backup at ",
                                           feed->target().address, ": ", sent.message()));
  }
  return absl::OkStatus();
}

std::string Primary::problem() const {
  const absl::ReaderMutexLock lock(&source_.mutex);
  for (const auto& feed : feeds_) {
    if (feed->problem().empty()) continue;
    return absl::StrCat("its copy at ", feed->target().address, ": ", feed->problem());
  }
  return "";
}

void Primary::Aim(std::span<const Feed::Target> targets, std::span<const MemberId> backups) {
  std::vector<std::shared_ptr<Feed>> stopped;  // Destroyed after the lock is released.
  const absl::MutexLock lock(&source_.mutex);
  const auto move_if = [](auto& from, auto& to, auto condition) {
    std::ranges::copy_if(from, std::back_inserter(to), condition);
    std::erase_if(from, condition);
  };
  move_if(feeds_, stopping_, [&](const auto& feed) {
    return std::ranges::find(targets, feed->target()) == targets.end();
  });
  for (const auto& feed : stopping_) feed->Stop();
  move_if(stopping_, stopped, [](const auto& feed) { return feed->stopped(); });
  for (const Feed::Target& target : targets) {
    auto feed = std::ranges::find(feeds_, target, &Feed::target);
    if (feed == feeds_.end()) feed = feeds_.insert(feed, std::make_shared<Feed>(source_, target));
    (*feed)->required = Has(backups, target.member);
  }
}

Primary::Health Primary::health() const {
  Health health;
  const absl::ReaderMutexLock lock(&source_.mutex);
  for (const auto& feed : feeds_) {
    const MemberId member = feed->target().member;
    if (feed->sound()) health.sound.push_back(member);
    if (!feed->live() || !feed->Promised()) continue;
    health.live.push_back(member);
    if (feed->required && feed->Has(source_.confirmed)) health.current.push_back(member);
  }
  return health;
}

uint64_t Primary::confirmed() const {
  const absl::ReaderMutexLock lock(&source_.mutex);
  return source_.confirmed;
}

void Primary::SetClosed(bool closed) {
  const absl::MutexLock lock(&source_.mutex);
  closed_ = closed;
}

void Primary::End() {
  std::vector<std::shared_ptr<Feed>> feeds;  // Destroyed after the lock is released.
  const absl::MutexLock lock(&source_.mutex);
  ended_ = true;
  feeds = std::exchange(feeds_, {});
  std::ranges::move(std::exchange(stopping_, {}), std::back_inserter(feeds));
  for (const auto& feed : feeds) feed->Stop();
}

}  // namespace embedserve::server
