// From the schema's optimizers to the kernels'.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "embedserve/v1/table.pb.h"
#include "kernels/math/optimizers.h"

namespace embedserve::server {

// Fills in the defaults and checks the result.
absl::Status CompleteOptimizer(v1::Optimizer& optimizer);

// Checks that `value` is finite as a float and not negative.
absl::Status CheckNotNegative(absl::string_view field, double value);

// The row math of step number `step`, from 1.
kernels::Optimizer OptimizerAt(const v1::Optimizer& optimizer, int64_t step,
                               std::optional<double> learning_rate = {});

// What every value of a new row's state is.
float InitialState(const v1::Optimizer& optimizer);

}  // namespace embedserve::server
