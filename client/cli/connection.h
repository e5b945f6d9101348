#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "embedserve/client.h"

namespace embedserve::cli {

// A function that makes clients of the server that the flags name.
absl::StatusOr<std::function<Client()>> ReadConnection();

// What to try after this failure, as a line, or else nothing.
const char* ConnectionHint(const absl::Status& status);

}  // namespace embedserve::cli
