// EmbeddingService's calls on snapshots, for a cluster. A snapshot is a file in every cell, and a
// list of tables in etcd.
#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

absl::StatusOr<v1::CreateSnapshotResponse> SaveCluster(Node& node,
                                                       const v1::CreateSnapshotRequest& request,
                                                       Deadline& deadline);
absl::StatusOr<v1::RestoreSnapshotResponse> RestoreCluster(
    Node& node, const v1::RestoreSnapshotRequest& request, Deadline& deadline);
absl::StatusOr<v1::ListSnapshotsResponse> ListSaved(Node& node,
                                                    const v1::ListSnapshotsRequest& request,
                                                    Deadline& deadline);
absl::StatusOr<v1::DeleteSnapshotResponse> DeleteSaved(Node& node,
                                                       const v1::DeleteSnapshotRequest& request,
                                                       Deadline& deadline);

}  // namespace embedserve::server
