#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/cluster/courier.h"
#include "server/cluster/etcd.h"
#include "server/cluster/view.h"

namespace embedserve::server {

// A server's knowledge of its cluster, which follows etcd. Thread-safe.
class Registry final : public MapSource {
 public:
  // `pool` is as for View::MapFor.
  Registry(Etcd& etcd, const std::string& cluster, std::string pool)
      : etcd_(etcd), keys_(cluster), pool_(std::move(pool)) {}
  ~Registry() override { StopWatching(); }

  Etcd& etcd() const { return etcd_; }
  const Keys& keys() const { return keys_; }

  // The latest, at once. Null until Read has succeeded.
  ViewHandle view() const;
  // One with every change that was made before this call. Once it has seen a cluster, it fails
  // if etcd has another or none.
  absl::StatusOr<ViewHandle> Read();

  // From now on the view follows etcd by itself, and `on_change` hears of each new one.
  void Watch(std::function<void()> on_change);
  void StopWatching();

  MapHandle Current() override;
  absl::StatusOr<MapHandle> Refresh(Deadline& deadline) override;

 private:
  absl::Status Load() ABSL_EXCLUSIVE_LOCKS_REQUIRED(reading_);

  Etcd& etcd_;
  const Keys keys_;
  const std::string pool_;

  absl::Mutex reading_;
  std::atomic<int64_t> reads_begun_ = 0;
  absl::Status last_read_ ABSL_GUARDED_BY(reading_);
  std::atomic<int64_t> read_up_to_ = 0;
  std::function<void()> on_change_ ABSL_GUARDED_BY(reading_);

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(reading_);
  ViewHandle view_ ABSL_GUARDED_BY(mutex_);
  MapHandle map_ ABSL_GUARDED_BY(mutex_);

  std::jthread watcher_;
};

}  // namespace embedserve::server
