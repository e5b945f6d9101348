#pragma once

#include <atomic>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/cluster/router.h"
#include "client/transport.h"

namespace embedserve {

// How a client reaches the cells of a cluster. It gets its maps from whichever server `transport`
// is with, and tells that of the others. Thread-safe.
class Cluster final : public MapSource {
 public:
  // `transport` must outlive it.
  Cluster(Transport& transport, const ClientOptions& options)
      : transport_(transport), courier_(*this, options), router_(courier_) {}

  // It is empty until the first refresh.
  MapHandle Current() override;
  absl::StatusOr<MapHandle> Refresh(Deadline& deadline) override;

  // Has the next Ready get a new map.
  void Doubt() { doubts_ = true; }
  // The router, once there is a map.
  absl::StatusOr<Router*> Ready(Deadline& deadline);

 private:
  Transport& transport_;
  Courier courier_;
  Router router_;
  std::atomic<bool> doubts_ = false;
  absl::Mutex mutex_;
  MapHandle map_ ABSL_GUARDED_BY(mutex_) = std::make_shared<v1::ClusterMap>();
};

}  // namespace embedserve
