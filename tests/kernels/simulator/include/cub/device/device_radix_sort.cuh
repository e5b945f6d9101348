// CUB's radix sort, for the simulator.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  template <class Value>
  static cudaError_t SortPairs(void* scratch, size_t& scratch_bytes, const uint32_t* keys_in,
                               uint32_t* keys_out, const Value* values_in, Value* values_out,
                               int count, int begin_bit, int end_bit, cudaStream_t stream) {
    namespace simulator = embedserve::simulator;
    const size_t needed = count * (sizeof(uint32_t) + sizeof(Value)) + 1000;
    if (scratch == nullptr) {
      scratch_bytes = needed;
      return cudaSuccess;
    }
    if (scratch_bytes < needed) simulator::Misuse("too little scratch memory for a sort");
    if (begin_bit >= end_bit || end_bit > 32) simulator::Misuse("a sort by bits that do not exist");
    simulator::RequireDeviceMemory(scratch, needed);
    simulator::RequireDeviceMemory(keys_in, count * sizeof(uint32_t));
    simulator::RequireDeviceMemory(keys_out, count * sizeof(uint32_t));
    simulator::RequireDeviceMemory(values_in, count * sizeof(Value));
    simulator::RequireDeviceMemory(values_out, count * sizeof(Value));
    return simulator::EnqueueSort(stream, [=] {
      std::memset(scratch, 0xff, needed);
      std::vector<int> order(count);
      std::iota(order.begin(), order.end(), 0);
      const auto digits = [&](int i) { return keys_in[i] % (uint64_t{1} << end_bit) >> begin_bit; };
      std::stable_sort(order.begin(), order.end(),
                       [&](int a, int b) { return digits(a) < digits(b); });
      for (int i = 0; i < count; ++i) {
        keys_out[i] = keys_in[order[i]];
        values_out[i] = values_in[order[i]];
      }
    });
  }
};

}  // namespace cub
