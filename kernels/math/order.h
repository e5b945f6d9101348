// The fixed orders of addition. A result depends only on the list that is summed.
#pragma once

#include <cmath>

#include "kernels/math/scalar.h"

namespace embedserve::kernels {

// Rows are added, column by column in fp32, as follows. Each run of kRun rows is summed left to
// right from +0, by `sum = fmaf(weight, value, sum)`; without weights that is a plain addition.
// A list of one run ends there. Otherwise the runs' sums are added likewise in groups of kRun, and
// the groups' sums left to right, each from +0.
inline constexpr int kRun = 32;

// The squares of a row's columns are added as follows. Accumulator i takes the columns c with
// c % kSquareLanes == i, in order, by AddSquare from +0. Then for h = kSquareLanes / 2, ..., 2, 1,
// accumulator i < h gains accumulator i + h.
inline constexpr int kSquareLanes = 128;

ROW_MATH float AddSquare(float sum, float x) { return fmaf(x, x, sum); }
ROW_MATH double AddSquare(double sum, float x) { return sum + double{x} * double{x}; }

// What to multiply a row by to keep it within `max_norm`, as PyTorch does. The squares are summed
// as doubles, since no finite row may overflow here.
ROW_MATH float NormScale(double sum_of_squares, float max_norm) {
  const double norm = sqrt(sum_of_squares);
  return norm > max_norm ? static_cast<float>(max_norm / (norm + 1e-7)) : 1.0F;
}

}  // namespace embedserve::kernels
