// The kernels' types for a request's values, and the arrays of a reply.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/tensor.pb.h"
#include "kernels/device.h"
#include "proto/values.h"
#include "server/tables/shards.h"

namespace embedserve::server {

// Has ParseFloats check many values on the shards' threads.
inline auto ThreadsOf(const Shards& shards) { return std::bind_front(&Shards::Share, &shards); }

// One of the three types that rows come in; float32 if unspecified.
absl::StatusOr<kernels::Dtype> ParseRowDtype(v1::Dtype dtype);
// Those, or a quantised one.
absl::StatusOr<kernels::Dtype> ParseStorageDtype(v1::Dtype dtype);
v1::Dtype ToProto(kernels::Dtype dtype);

// A tensor of a reply. It is absent if `data` is null.
struct Array {
  static absl::StatusOr<Array> Allocate(kernels::Device& host, v1::Dtype dtype,
                                        std::vector<int64_t> shape);

  size_t size() const;
  size_t bytes() const { return size() * ElementSize(dtype); }
  template <class T>
  std::span<T> As() const {
    return {reinterpret_cast<T*>(data.get()), size()};
  }

  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  std::vector<int64_t> shape;
  kernels::Memory data;
};

}  // namespace embedserve::server
