#include "proto/values.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "kernels/math/storage.h"
#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve {
namespace {

template <class T>
std::span<const float> Convert(const TensorView& view, Arena& arena) {
  const std::span<float> floats = arena.New<float>(view.size);
  std::ranges::transform(view.As<T>(), floats.begin(), [](T value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<float>(value);
    } else {
      return kernels::Widen(value);
    }
  });
  return floats;
}

std::span<const float> AsFloats(const TensorView& view, Arena& arena) {
  switch (view.dtype) {
    case v1::DTYPE_FLOAT16:
      return Convert<kernels::Float16>(view, arena);
    case v1::DTYPE_BFLOAT16:
      return Convert<kernels::BFloat16>(view, arena);
    case v1::DTYPE_FLOAT64:
      return Convert<double>(view, arena);
    case v1::DTYPE_INT32:
      return Convert<int32_t>(view, arena);
    case v1::DTYPE_INT64:
      return Convert<int64_t>(view, arena);
    default:
      return view.As<float>();
  }
}

}  // namespace

std::span<const int64_t> Ints::AsInt64(int64_t first, int64_t last, Arena& arena) const {
  if (view_.dtype != v1::DTYPE_INT32) return view_.As<int64_t>().subspan(first, last - first);
  const std::span<int64_t> wide = arena.New<int64_t>(last - first);
  std::ranges::copy(view_.As<int32_t>().subspan(first, wide.size()), wide.begin());
  return wide;
}

absl::StatusOr<Ints> Ints::Parse(const v1::Tensor& tensor, absl::string_view field) {
  ASSIGN_OR_RETURN(const TensorView view, ViewTensor(tensor, field));
  if (view.size > 0 && !IsInteger(view.dtype)) {
    return Invalid(field, " must be integers, not ", DtypeName(view.dtype));
  }
  RETURN_IF_ERROR(CheckLimit(field, view.size, kMaxIds));
  return Ints(view);
}

void OnThisThread(size_t count, size_t /*items*/, absl::FunctionRef<void(size_t)> task) {
  for (size_t i = 0; i < count; ++i) task(i);
}

absl::StatusOr<std::span<const float>> ParseFloats(const v1::Tensor& tensor,
                                                   absl::string_view field, Arena& arena,
                                                   Threads threads, Sign sign) {
  ASSIGN_OR_RETURN(const TensorView view, ViewTensor(tensor, field));
  if (view.dtype == v1::DTYPE_BOOL) return Invalid(field, " must be numbers, not bool");
  const std::span<const float> floats = AsFloats(view, arena);
  const float least = sign == Sign::kAny ? -FLT_MAX : 0.0F;
  const auto good = [least](float value) { return int{value >= least} & int{value <= FLT_MAX}; };
  constexpr size_t kChunk = 1 << 16;
  std::atomic<bool> any_bad = false;
  const auto check = [&](size_t chunk) {
    const std::span<const float> rest = floats.subspan(chunk * kChunk);
    int all_good = 1;  // With no early exit, the loop vectorises.
    for (const float value : rest.first(std::min(kChunk, rest.size()))) all_good &= good(value);
    if (all_good == 0) any_bad = true;
  };
  threads(kernels::CeilDiv(floats.size(), kChunk), floats.size() / 16, check);
  if (!any_bad) return floats;

  const int64_t at = std::ranges::find_if_not(floats, good) - floats.begin();
  const double value = view.dtype == v1::DTYPE_FLOAT64 ? view.As<double>()[at] : floats[at];
  return Invalid(field, "[", at, "] is ", value, ", but must be a finite float32",
                 sign == Sign::kAny ? "" : " and not negative");
}

absl::Status CheckRows(const v1::Tensor& tensor, absl::string_view field, int64_t size,
                       int64_t expected, int dim) {
  const auto& shape = tensor.shape();
  if (size != expected) {
    return Invalid(field, " has ", size, " values, but ", expected, " are needed",
                   dim > 0 ? absl::StrCat(": ", expected / dim, " rows of ", dim) : "");
  }
  if (size > 0 && dim > 1 && shape.size() > 1 && *shape.rbegin() != dim) {
    return Invalid(field, " has shape [", absl::StrJoin(shape, ", "), "], but rows have dim ", dim);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::span<const uint32_t>> ParseLengths(const v1::Tensor& lengths, int64_t total,
                                                       absl::string_view of, Arena& arena) {
  ASSIGN_OR_RETURN(const Ints ints, Ints::Parse(lengths, "lengths"));
  const std::span<uint32_t> offsets = arena.New<uint32_t>(ints.size() + 1);
  int64_t sum = 0;
  for (int64_t i = 0; i < ints.size(); ++i) {
    const int64_t length = ints[i];
    if (length < 0) return Invalid("lengths[", i, "] is ", length, ", which is negative");
    if (length > total) {
      return Invalid("lengths[", i, "] is ", length, ", but there are only ", total, " ", of);
    }
    offsets[i] = sum;
    sum += length;
  }
  if (sum != total) return Invalid("lengths add up to ", sum, ", but there are ", total, " ", of);
  offsets.back() = total;
  return offsets;
}

absl::StatusOr<v1::Dtype> RowDtype(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_FLOAT16 || dtype == v1::DTYPE_BFLOAT16) return dtype;
  if (dtype == v1::DTYPE_UNSPECIFIED || dtype == v1::DTYPE_FLOAT32) return v1::DTYPE_FLOAT32;
  return Invalid("dtype is ", DtypeName(dtype), ", but must be float32, float16 or bfloat16");
}

std::string Quoted(absl::string_view name) {
  constexpr size_t kMostBytes = 256;
  return absl::StrCat("\"", absl::CHexEscape(name.substr(0, kMostBytes)),
                      name.size() > kMostBytes ? "...\"" : "\"");
}

}  // namespace embedserve
