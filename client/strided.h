// Reads an ArrayView of any layout.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "embedserve/array.h"

namespace embedserve {

// Positions from `begin` up to but not including `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Passes an absent view. Errors name the view as `field`. The functions below need checked views.
absl::Status CheckView(const ArrayView& view, absl::string_view field);

bool IsContiguous(const ArrayView& view);

// A contiguous copy of some elements, counted in row-major order.
absl::StatusOr<std::shared_ptr<void>> Gather(const ArrayView& view, Range range);

// `size` int64 values at any alignment, as int32. Null if one does not fit.
absl::StatusOr<std::shared_ptr<void>> Narrow(const void* values, int64_t size);

}  // namespace embedserve
