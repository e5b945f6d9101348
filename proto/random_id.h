#pragma once

#include <cstdint>
#include <random>

namespace embedserve {

// A number that no other call, in any process, is likely to give.
inline uint64_t RandomId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace embedserve
