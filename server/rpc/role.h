#pragma once

#include <cstdint>

namespace embedserve::server {

// What a caller may do. Each role includes those before it.
enum class Role : uint8_t { kRead, kWrite, kAdmin };

}  // namespace embedserve::server
