// What a client and a server tell each other, so that an overload costs only the excess.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "proto/status.h"

namespace embedserve {

// gRPC's deadline is for a whole stream. This header is how many milliseconds the caller will wait
// for the answer to each request on one.
inline constexpr char kTimeoutHeader[] = "embedserve-timeout-ms";

inline constexpr char kOverloaded[] = "the server is overloaded: ";

// A refusal that is due to other calls, and not to this one.
template <class... Parts>
absl::Status Overloaded(const Parts&... parts) {
  return Exhausted(kOverloaded, parts...);
}

inline bool IsOverloaded(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && absl::StrContains(status.message(), kOverloaded);
}

}  // namespace embedserve
