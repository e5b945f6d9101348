// EmbeddingService and ClusterService on a server of a cluster, which answers for all of it.
#pragma once

#include "server/cluster/node.h"
#include "server/rpc/backend.h"

namespace embedserve::server {

Service EmbeddingFront(Node& node, OpenStreams& streams);
Service ClusterFront(Node& node);

}  // namespace embedserve::server
