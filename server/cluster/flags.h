#pragma once

#include "absl/status/statusor.h"
#include "server/cluster/membership.h"

namespace embedserve::server {

absl::StatusOr<ClusterOptions> ClusterOptionsFromFlags();

}  // namespace embedserve::server
