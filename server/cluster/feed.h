#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/cluster/shipper.h"
#include "server/cluster/timing.h"
#include "server/cluster/view.h"

namespace embedserve::server {

// What the feeds of one primary share.
struct FeedSource {
  Store& store;
  kernels::Budget& memory;  // For records that wait for a copy that writes do not wait for.
  Peers& peers;
  const int cell;
  const int64_t term;
  const std::function<void()> on_change;  // Of a feed's health.

  absl::Mutex mutex;       // Guards the rest, and the state of every feed.
  Mark mark;               // The end of the log.
  uint64_t confirmed = 0;  // The position up to which the backups have it.
  int64_t snapshots = 0;   // Rises with each new one.
};

// Keeps one copy of a cell up to date: from memory while it keeps pace, and else from the disk.
// One thread sends, and another checks that the copy is there, so that a slow write is no failure.
class Feed {
 public:
  struct Target {
    bool operator==(const Target&) const = default;

    MemberId member;
    std::string address;
    bool follower;
  };

  // All need the source's mutex, but for the destructor, which must not have it, and SendSnapshots.
  Feed(FeedSource& source, Target target);
  ~Feed();

  const Target& target() const { return target_; }

  // The source's mark has moved, by this record or else to another history.
  void Add(const Record& record);
  void Restart();

  // All that it lacks is in the queue.
  bool live() const { return state_ == State::kLive && Answers(); }
  // It is live, or has not yet been found wanting.
  bool sound() const { return state_ != State::kBehind && Answers(); }
  bool Has(uint64_t position) const { return state_ == State::kLive && position <= base_.position; }
  bool Promised() const { return Uptime() < asked_at_ + 0.9 * kPromise; }
  // It has had every record that the term began with.
  bool matched() const { return matched_; }
  const std::string& problem() const { return problem_; }

  absl::Status SendSnapshots() { return shipper_.SendSnapshots(); }

  // After Stop, the destructor no longer waits once `stopped` is true.
  void Stop() { stopping_ = true; }
  bool stopped() const { return running_ == 0; }

  // Whether writes wait for it, and it may take over.
  bool required = false;

 private:
  enum class State : uint8_t { kNew, kBehind, kLive };

  struct Entry {
    Record record;
    Mark after;
    kernels::Charge charge;
  };

  bool Answers() const { return Uptime() < heard_at_ + kSilence; }
  peer::Request Header() const;

  // These take the mutex themselves.
  void Pulse();
  void Send();
  absl::Status RunSession();
  absl::StatusOr<bool> GoLive(Mark theirs);
  absl::Status Stream();
  absl::Status CatchUp(Mark& theirs, std::optional<Backlog>& backlog);
  void SetState(State state);
  void PopFront();

  FeedSource& source_;
  const Target target_;
  State state_ = State::kNew;
  std::string problem_;
  bool was_live_ = false;  // In this session, like the next. Only the sender uses them.
  bool was_installing_ = false;
  bool matched_ = false;
  bool stopping_ = false;
  bool queueing_ = true;  // Not while the copy cannot be reached.
  Mark base_;             // What the queue follows.
  std::deque<Entry> queue_;
  int64_t queued_bytes_ = 0;
  absl::Duration asked_at_ = -absl::InfiniteDuration();  // Of the last pulse that was answered.
  absl::Duration heard_at_ = Uptime();
  int running_ = 2;
  Shipper shipper_;
  std::jthread pulse_;
  std::jthread sender_;
};

}  // namespace embedserve::server
