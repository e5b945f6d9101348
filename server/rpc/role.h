#pragma once

#include <cstdint>

namespace embedserve::server {

// What a caller may do. Each role includes those before it.
enum class Role : uint8_t { kRead, kWrite, kAdmin };

inline const char* NameOf(Role role) {
  constexpr const char* kNames[] = {"read", "write", "admin"};
  return kNames[static_cast<int>(role)];
}

}  // namespace embedserve::server
