// The calls that describe a cluster, and a server of one.
#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

absl::StatusOr<v1::GetMapResponse> GetMap(Node& node, const v1::GetMapRequest& request,
                                          Deadline& deadline);
absl::StatusOr<v1::DescribeClusterResponse> DescribeCluster(
    Node& node, const v1::DescribeClusterRequest& request, Deadline& deadline);
v1::GetStatusResponse StatusOf(Node& node);

}  // namespace embedserve::server
