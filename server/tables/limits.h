// Limits on tables, beside those on one request.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve::server {

inline constexpr int kMaxPartitions = 4096;
// Rounded up to whole partitions, the rows still have 32-bit positions.
inline constexpr int64_t kMaxRows = int64_t{UINT32_MAX} - kMaxPartitions;

// Each costs mappings, metrics and time in every listing.
inline absl::Status CheckRoomForTable(size_t tables) {
  constexpr size_t kMaxTables = 10'000;
  if (tables < kMaxTables) return absl::OkStatus();
  return Exhausted("tables: there are ", tables, ", which is the limit; drop some");
}

}  // namespace embedserve::server
