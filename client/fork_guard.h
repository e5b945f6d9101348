// gRPC's threads, locks and sockets do not survive fork, so a child must not touch them.
#pragma once

#include "absl/status/status.h"

namespace embedserve {

// Call before the first use of gRPC.
void WatchForFork();

// Whether this process is a child, forked after WatchForFork.
bool Forked();

// Fails with advice if Forked().
absl::Status CheckNotForked();

}  // namespace embedserve
