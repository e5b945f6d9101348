// What the program's start-up needs of the cluster. Its flags are in flags.cc.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "embedserve/options.h"
#include "server/rpc/backend.h"

namespace embedserve::server {

// Whether --etcd is set.
bool WantsCluster();

// Waits for etcd, and recovers this server's cells. `peers` is for calling the other servers.
absl::StatusOr<std::unique_ptr<Backend>> JoinCluster(Shards shards, BatcherOptions reads,
                                                     StoreOptions storage,
                                                     const ClientOptions& peers);

// For a server that is to run alone: fails if the directory or a flag is for a cluster.
absl::Status CheckNotClusterData(const Path& data_dir);

}  // namespace embedserve::server
