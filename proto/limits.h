// Limits on one request. Passing one is RESOURCE_EXHAUSTED, before any allocation of that size.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "proto/status.h"

namespace embedserve {

inline constexpr int64_t kMaxIds = int64_t{1} << 26;  // Also of bags, selections and draws.
inline constexpr int64_t kMaxFeatures = int64_t{1} << 16;
inline constexpr int64_t kMaxWeightRows = int64_t{1} << 20;
inline constexpr int64_t kMaxReplyBytes = int64_t{1} << 30;

// About how large a scan's pages are: within the 4 MiB that stock clients accept.
inline constexpr int64_t kScanPageBytes = 2 << 20;

inline absl::Status CheckLimit(absl::string_view what, int64_t amount, int64_t limit) {
  if (amount <= limit) return absl::OkStatus();
  return Exhausted(what, ": ", amount, " is over the limit of ", limit,
                   " for one request; send it in parts");
}

}  // namespace embedserve
