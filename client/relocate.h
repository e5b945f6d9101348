// Makes the refusal of a part of a request speak of the whole request.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "absl/status/status.h"

namespace embedserve {

// Where the part that was sent of an array starts.
struct Offset {
  absl::string_view field;
  int64_t begin;
};

// `refusal` with the offset added to each position that its message gives as FIELD[POSITION].
absl::Status Relocated(const absl::Status& refusal, std::initializer_list<Offset> offsets);

}  // namespace embedserve
