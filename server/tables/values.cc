#include "server/tables/values.h"

#include <functional>
#include <numeric>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<kernels::Dtype> ParseRowDtype(v1::Dtype dtype) {
  RETURN_IF_ERROR(RowDtype(dtype).status());
  if (dtype == v1::DTYPE_FLOAT16) return kernels::Dtype::kFloat16;
  return dtype == v1::DTYPE_BFLOAT16 ? kernels::Dtype::kBFloat16 : kernels::Dtype::kFloat32;
}

absl::StatusOr<kernels::Dtype> ParseStorageDtype(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_INT8) return kernels::Dtype::kInt8;
  if (dtype == v1::DTYPE_INT4) return kernels::Dtype::kInt4;
  if (absl::StatusOr<kernels::Dtype> plain = ParseRowDtype(dtype); plain.ok()) return plain;
  return Invalid("dtype is ", DtypeName(dtype),
                 ", but must be float32, float16, bfloat16, int8 or int4");
}

v1::Dtype ToProto(kernels::Dtype dtype) {
  constexpr v1::Dtype kInOrder[] = {v1::DTYPE_FLOAT32, v1::DTYPE_FLOAT16, v1::DTYPE_BFLOAT16,
                                    v1::DTYPE_INT8, v1::DTYPE_INT4};
  return kInOrder[static_cast<size_t>(dtype)];
}

absl::StatusOr<Array> Array::Allocate(kernels::Device& host, v1::Dtype dtype,
                                      std::vector<int64_t> shape) {
  Array array{dtype, std::move(shape)};
  ASSIGN_OR_RETURN(array.data, host.AllocateHost(array.bytes()));
  return array;
}

size_t Array::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace embedserve::server
