// The subcommands of embedctl.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "embedserve/client.h"

namespace embedserve::cli {

// What follows the command's name. Each command prints its result to standard output.
using Operands = std::span<const std::string>;

absl::Status ShowTables(const Client& client, Operands operands);
absl::Status ShowStatus(const Client& client, Operands operands);
absl::Status ShowHealth(const Client& client, Operands operands);

}  // namespace embedserve::cli
