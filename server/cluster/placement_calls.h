// ClusterService's calls that change where cells are.
#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

absl::StatusOr<v1::DrainServerResponse> DrainServer(Node& node,
                                                    const v1::DrainServerRequest& request,
                                                    Deadline& deadline);
absl::StatusOr<v1::AbandonCellResponse> AbandonCell(Node& node,
                                                    const v1::AbandonCellRequest& request,
                                                    Deadline& deadline);

}  // namespace embedserve::server
