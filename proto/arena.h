#pragma once

#include <cstddef>
#include <memory_resource>
#include <span>
#include <type_traits>

namespace embedserve {

// The working arrays of one request, freed together.
class Arena {
 public:
  // Uninitialised.
  template <class T>
  std::span<T> New(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    bytes_ += count * sizeof(T);
    return {static_cast<T*>(memory_.allocate(count * sizeof(T) + 1, alignof(T))), count};
  }

  size_t bytes() const { return bytes_; }

 private:
  std::pmr::monotonic_buffer_resource memory_{4096};
  size_t bytes_ = 0;
};

}  // namespace embedserve
