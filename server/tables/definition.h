// Checks and completes a table's definition.
#pragma once

#include "absl/status/statusor.h"
#include "embedserve/v1/table.pb.h"
#include "kernels/math/initializer.h"

namespace embedserve::server {

// Checks a name that will appear in paths and logs.
absl::Status CheckName(absl::string_view what, absl::string_view name);
// A share's name has a generation, and no other table's has.
absl::Status CheckTableName(absl::string_view name, bool of_share);
// Fails if a caller's definition is that of a share.
absl::Status CheckWhole(const v1::Table& table);

// `table` with every default filled in, so that equal meanings give equal messages.
absl::StatusOr<v1::Table> CompleteDefinition(v1::Table table);

// ALREADY_EXISTS, naming the fields, unless two completed definitions are the same.
absl::Status CheckSameDefinition(const v1::Table& existing, const v1::Table& wanted);

// ALREADY_EXISTS unless the two have the same `rows`, or none, and the same `dim`.
absl::Status CheckSameShape(const v1::Table& existing, const v1::Table& wanted);

kernels::Initializer ToKernel(const v1::Initializer& initializer);

}  // namespace embedserve::server
