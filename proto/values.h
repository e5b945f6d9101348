// Tensors of a request as checked, typed arrays.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embedserve/v1/tensor.pb.h"
#include "proto/arena.h"
#include "proto/tensor.h"

namespace embedserve {

// The int32 or int64 elements of a tensor, which must outlive this.
class Ints {
 public:
  static absl::StatusOr<Ints> Parse(const v1::Tensor& tensor, absl::string_view field);

  Ints() = default;
  int64_t size() const { return view_.size; }

  // Calls `function` with the elements, as a span of their own type.
  template <class Function>
  auto Visit(Function function) const {
    return view_.dtype == v1::DTYPE_INT32 ? function(view_.As<int32_t>())
                                          : function(view_.As<int64_t>());
  }
  int64_t operator[](int64_t i) const {
    return Visit([i](auto values) -> int64_t { return values[i]; });
  }
  // Elements [first, last): in place if they are int64, and else converted into `arena`.
  std::span<const int64_t> AsInt64(int64_t first, int64_t last, Arena& arena) const;

 private:
  explicit Ints(TensorView view) : view_(view) {}

  TensorView view_;
};

enum class Sign : uint8_t { kAny, kNotNegative };

// Runs task(0) to task(count - 1), which have `items` to do between them, perhaps at once.
using Threads =
    absl::FunctionRef<void(size_t count, size_t items, absl::FunctionRef<void(size_t)> task)>;
void OnThisThread(size_t count, size_t items, absl::FunctionRef<void(size_t)> task);

// The elements, which must be finite: in place if they are float32, and else converted into
// `arena`.
absl::StatusOr<std::span<const float>> ParseFloats(const v1::Tensor& tensor,
                                                   absl::string_view field, Arena& arena,
                                                   Threads threads, Sign sign = Sign::kAny);

// Checks that `tensor`, which has `size` values, is `expected` values in rows of `dim`. A `dim` of
// 0 means that the rows differ in length.
absl::Status CheckRows(const v1::Tensor& tensor, absl::string_view field, int64_t size,
                       int64_t expected, int dim);

// Where each list starts, and then `total`, which the `lengths` must add up to.
absl::StatusOr<std::span<const uint32_t>> ParseLengths(const v1::Tensor& lengths, int64_t total,
                                                       absl::string_view of, Arena& arena);

// One of the three types that rows come in; float32 if unspecified.
absl::StatusOr<v1::Dtype> RowDtype(v1::Dtype dtype);

// A name from a request, made safe and short enough for a message.
std::string Quoted(absl::string_view name);

}  // namespace embedserve
