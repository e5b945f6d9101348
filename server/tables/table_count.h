// The limit on how many tables there are. Each costs mappings, metrics and time in every listing.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "proto/status.h"

namespace embedserve::server {

inline absl::Status CheckRoomForTable(size_t tables) {
  constexpr size_t kMaxTables = 10'000;
  if (tables < kMaxTables) return absl::OkStatus();
  return Exhausted("tables: there are ", tables, ", which is the limit; drop some");
}

}  // namespace embedserve::server
