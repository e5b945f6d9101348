// ClusterService's calls, and GetStatus for a server of a cluster.
#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

absl::StatusOr<v1::GetMapResponse> GetMap(Node& node, const v1::GetMapRequest& request,
                                          Deadline& deadline);
absl::StatusOr<v1::DescribeClusterResponse> DescribeCluster(
    Node& node, const v1::DescribeClusterRequest& request, Deadline& deadline);
absl::StatusOr<v1::DrainServerResponse> DrainServer(Node& node,
                                                    const v1::DrainServerRequest& request,
                                                    Deadline& deadline);
v1::GetStatusResponse StatusOf(Node& node);

}  // namespace embedserve::server
