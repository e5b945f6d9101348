// The router's calls that change nothing. Each gives the response that a single server would.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cluster/errand.h"
#include "embedserve/requests.h"
#include "proto/wire.h"

namespace embedserve {

absl::StatusOr<WireMessage> RouteRead(const v1::LookupRequest& request, Errand& errand);
absl::StatusOr<WireMessage> RouteRead(const v1::SampleRequest& request, Errand& errand);
absl::StatusOr<WireMessage> RouteRead(const v1::BatchSampleRequest& request, Errand& errand);

absl::StatusOr<LookupResult> RouteLookup(const v1::LookupRequest& request, Errand& errand);
absl::Status RouteScan(const v1::ScanRequest& request, Errand& errand,
                       absl::FunctionRef<absl::Status(WireMessage)> on_page);

}  // namespace embedserve
