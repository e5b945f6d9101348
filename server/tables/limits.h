// Limits on one table, beside those on one request.
#pragma once

#include <cstdint>

#include "proto/limits.h"

namespace embedserve::server {

inline constexpr int kMaxPartitions = 4096;
// Rounded up to whole partitions, the rows still have 32-bit positions.
inline constexpr int64_t kMaxRows = int64_t{UINT32_MAX} - kMaxPartitions;

}  // namespace embedserve::server
