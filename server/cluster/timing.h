// The periods that a cluster's failure handling rests on.
#pragma once

#include <ctime>

#include "absl/time/time.h"

namespace embedserve::server {

// A server that etcd has not heard from for this long has lost its lease.
inline constexpr absl::Duration kLeaseTtl = absl::Seconds(3);
// How often leases are renewed, and a primary calls each of its copies.
inline constexpr absl::Duration kPulsePeriod = absl::Milliseconds(250);
// A backup that has answered such a call does not take over for this long. The primary counts on a
// tenth less, for clocks that run at different speeds.
inline constexpr absl::Duration kPromise = absl::Seconds(2);
// A backup that has not answered for this long is dropped, before its promise has run out.
inline constexpr absl::Duration kSilence = absl::Milliseconds(1200);

// It is never set, and goes on while the machine is suspended.
inline absl::Duration Uptime() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::DurationFromTimespec(now);
}

}  // namespace embedserve::server
