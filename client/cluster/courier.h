// Gets calls to the cells of a cluster, wherever they are.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "client/deadline.h"
#include "embedserve/options.h"
#include "embedserve/v1/cell.pb.h"
#include "embedserve/v1/cluster.pb.h"
#include "proto/wire.h"

namespace embedserve {

class Decoder;

using MapHandle = std::shared_ptr<const v1::ClusterMap>;

// Where maps come from. Thread-safe.
class MapSource {
 public:
  virtual ~MapSource() = default;
  // The latest that it has, at once. Never null.
  virtual MapHandle Current() = 0;
  // One with every change that was made before this call.
  virtual absl::StatusOr<MapHandle> Refresh(Deadline& deadline) = 0;
};

struct Parcel {
  v1::CellCall call;
  v1::CellAnswer answer;
  absl::Status status;  // That of the answer, with tables named as callers know them.

  // More fields of the call's request. This way a large tensor is sent without a copy.
  WireMessage bulk;
  // Set if the data of a large lookup's tensors is kept apart from `answer`, in recycled memory.
  std::shared_ptr<const Decoder> decoder;
};

// Thread-safe.
class Courier {
 public:
  // `maps` must outlive it.
  Courier(MapSource& maps, const ClientOptions& options);
  ~Courier();

  MapSource& maps() const;

  // Sends each server its parcels in one message, all servers at once. A parcel that is
  // UNAVAILABLE, or whose server is lost or has been replaced, is sent again to wherever its cell
  // is by then, for up to ClientOptions::retry_for. `map` is the one that they were planned with.
  // So is a write that finds its server overloaded, unless it is alone and new.
  // It returns the first parcel's failure, once every parcel has its status.
  absl::Status Deliver(const v1::ClusterMap& map, std::span<Parcel> parcels, Deadline& deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace embedserve
