// CellService and PeerService: the calls that are for this server's own copies of cells.
#pragma once

#include "server/cluster/node.h"
#include "server/rpc/backend.h"

namespace embedserve::server {

Service CellService(Node& node, OpenStreams& streams);
Service PeerService(Node& node, OpenStreams& streams);

}  // namespace embedserve::server
