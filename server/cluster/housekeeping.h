#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "server/cluster/cell.h"
#include "server/cluster/view.h"

namespace embedserve::server {

// Brings the contents of a cell into line with etcd: restores it when the cluster's epoch has
// risen, and removes the shares and the snapshots that nothing names. So whoever begins such a
// change may die without leaving it half made. Not thread-safe.
class Housekeeping {
 public:
  // The work is done on the engine's threads.
  void Step(const ViewHandle& view, const CellHandle& cell);

 private:
  std::weak_ptr<const void> busy_;  // Held by the work that is under way.
  std::pair<int64_t, bool> seen_;   // The revision, and whether it was the primary.
  absl::Duration due_;
};

}  // namespace embedserve::server
