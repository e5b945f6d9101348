// EmbeddingService's calls on whole tables, for a cluster.
#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/changes.h"

namespace embedserve::server {

absl::StatusOr<v1::CreateTableResponse> CreateInCluster(Node& node,
                                                        const v1::CreateTableRequest& request,
                                                        Deadline& deadline);
absl::StatusOr<v1::DropTableResponse> DropInCluster(Node& node, const v1::DropTableRequest& request,
                                                    Deadline& deadline);
absl::StatusOr<v1::QuantizeTableResponse> QuantizeInCluster(Node& node,
                                                            const v1::QuantizeTableRequest& request,
                                                            Deadline& deadline);
absl::StatusOr<v1::GetTableResponse> GetInCluster(Node& node, const v1::GetTableRequest& request,
                                                  Deadline& deadline);
absl::StatusOr<v1::ListTablesResponse> ListInCluster(Node& node,
                                                     const v1::ListTablesRequest& request,
                                                     Deadline& deadline);

}  // namespace embedserve::server
