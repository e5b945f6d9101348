#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/arena.h"

namespace embedserve::kernels::cuda {

// Moves many arrays between host and device, in one direction, with few transfers. Arrays that are
// neighbours on both sides become one. Small ones that are neighbours on the device travel together
// through pinned memory.
class Transfers {
 public:
  void Add(std::byte* device, std::byte* host, size_t bytes);

  // Takes the pinned memory. Call it once, after the last Add.
  absl::Status Prepare(Arena& pinned);

  absl::Status Upload(cudaStream_t stream) const;

  // A download is complete once the stream has been waited for and Unpack has been called.
  absl::Status Download(cudaStream_t stream) const;
  void Unpack() const;

 private:
  struct Range {
    std::byte* device;
    std::byte* host;
    size_t bytes;
  };

  struct Transfer {
    Range range;
    std::vector<Range> packed;  // The arrays in it, if its host side is pinned memory of ours.

    std::byte* PlaceOf(const Range& array) const {
      return range.host + (array.device - range.device);
    }
  };

  std::vector<Range> arrays_;
  std::vector<Transfer> transfers_;
};

}  // namespace embedserve::kernels::cuda
