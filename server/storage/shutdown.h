#pragma once

#include "absl/status/status.h"

namespace embedserve::server {

// The answer to work that a shutdown refuses or cuts short. It has changed nothing.
inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace embedserve::server
