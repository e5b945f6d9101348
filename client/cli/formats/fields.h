// One line of word vectors: a token and numbers, with spaces or tabs between them.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embedserve::formats {

absl::string_view WithoutTrailingBlanks(absl::string_view text);

// Removes the last field from `text`, and returns it. It is empty if none is left.
absl::string_view TakeLastField(absl::string_view& text);

// How many numbers `text` ends with, not counting its first field.
int64_t CountTrailingNumbers(absl::string_view text);

// Whether it is a number that is not written as an integer.
bool IsFraction(absl::string_view field);

// Fills `values` from the last fields, and returns the token before them.
absl::StatusOr<absl::string_view> ParseRow(absl::string_view line, std::span<float> values);

}  // namespace embedserve::formats
