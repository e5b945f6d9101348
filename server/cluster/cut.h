#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

struct ClusterCut {
  ViewHandle view;                  // Has the tables of that moment.
  std::vector<v1::Snapshot> cells;  // Their files.
};

// Has every cell save its tables as they are at one moment, which no write straddles. Writes are
// held only until each cell has begun. It is ABORTED if a cell moves or fails meanwhile.
absl::StatusOr<ClusterCut> CutCells(Node& node, const View& view, int64_t generation,
                                    Deadline& deadline);

// The same stage of a snapshot, for every cell.
std::vector<Command> SaveCommands(const View& view, peer::Order::Save::Stage stage,
                                  int64_t generation);

}  // namespace embedserve::server
