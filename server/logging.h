#pragma once

#include "absl/status/status.h"

namespace embedserve::server {

// Sends our log, and gRPC's and protobuf's, to standard error as the flags say. If they are wrong
// it still does so, as text.
absl::Status StartLogging();

}  // namespace embedserve::server
