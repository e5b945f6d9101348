// The flags of embedctl bench.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/bench/driver.h"
#include "client/cli/bench/requests.h"
#include "client/cli/bench/tables.h"
#include "client/cli/commands.h"

namespace embedserve::cli::bench {

struct Settings {
  RequestShape shape;
  Load load;
  absl::Duration warmup;
  // In place of each table's own, unless 0.
  int64_t ids_per_bag = 0;
  // The most keys to take from a hashed table that exists.
  int64_t most_keys = 0;

  // The tables to make, if the command names none.
  std::vector<Target> temporary;
  v1::Table definition;
  bool hashed = false;
};

absl::StatusOr<Settings> ReadSettings(const Arguments& arguments);

}  // namespace embedserve::cli::bench
