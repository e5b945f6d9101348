#include "kernels/cuda/arena.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/tuning.h"

namespace embedserve::kernels::cuda {

absl::StatusOr<std::byte*> Arena::Take(size_t bytes) {
  bytes = CeilDiv(bytes, kAlignment) * kAlignment;
  // A block's last kAlignment bytes stay unused, which keeps the arrays of two blocks apart.
  if (bytes + kAlignment > left_) {
    const size_t usual = std::clamp(std::bit_ceil(total_), kSmallestBlockBytes, kLargestBlockBytes);
    const size_t size = std::max(bytes + kAlignment, usual);
    absl::StatusOr<Memory> block = pool_.Allocate(size);
    if (!block.ok()) return block.status();
    next_ = blocks_.emplace_back(*std::move(block)).get();
    left_ = size;
    total_ += size;
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

}  // namespace embedserve::kernels::cuda
