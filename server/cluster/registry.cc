#include "server/cluster/registry.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "proto/status.h"

namespace embedserve::server {

ViewHandle Registry::view() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return view_;
}

MapHandle Registry::Current() {
  const absl::ReaderMutexLock lock(&mutex_);
  return map_;
}

// Callers that wait together share one read.
absl::StatusOr<ViewHandle> Registry::Read() {
  const int64_t earlier = reads_begun_;
  const absl::MutexLock lock(&reading_);
  if (reads_begun_ == earlier) {
    ++reads_begun_;
    const absl::Status status = Load();
    if (!status.ok() && last_read_.ok()) spdlog::warn("{}", std::string(status.message()));
    if (status.ok() && !last_read_.ok()) spdlog::info("etcd answers");
    last_read_ = status;
  }
  RETURN_IF_ERROR(last_read_);
  return view();
}

absl::Status Registry::Load() {
  ASSIGN_OR_RETURN(const etcd::RangeResponse state, etcd_.Read(keys_.state()));
  ASSIGN_OR_RETURN(View parsed, View::Parse(state, keys_));
  const ViewHandle before = view();
  if (before != nullptr && before->config.revision != 0 &&
      (before->config->id() != parsed.config->id() || parsed.revision < before->revision)) {
    return absl::FailedPreconditionError("etcd has lost what it held of this cluster");
  }
  read_up_to_ = parsed.revision;
  if (before != nullptr && before->digest == parsed.digest) return absl::OkStatus();
  auto map = std::make_shared<const v1::ClusterMap>(parsed.MapFor(pool_));
  {
    const absl::MutexLock lock(&mutex_);
    view_ = std::make_shared<const View>(std::move(parsed));
    map_ = std::move(map);
  }
  if (on_change_) on_change_();
  return absl::OkStatus();
}

absl::StatusOr<MapHandle> Registry::Refresh(Deadline& /*deadline*/) {
  if (!etcd_.reachable()) return absl::UnavailableError("etcd cannot be reached");
  RETURN_IF_ERROR(Read().status());
  return Current();
}

void Registry::Watch(std::function<void()> on_change) {
  {
    const absl::MutexLock lock(&reading_);
    on_change_ = std::move(on_change);
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (Read().ok()) {
        etcd_.AwaitChange(keys_.state(), read_up_to_, [&] { return stop.stop_requested(); });
      } else {
        absl::SleepFor(absl::Milliseconds(100));
      }
    }
  });
}

void Registry::StopWatching() {
  watcher_ = {};
  const absl::MutexLock lock(&reading_);
  on_change_ = nullptr;
}

}  // namespace embedserve::server
