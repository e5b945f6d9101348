// Operations on whole rows. Highway compiles this once for each instruction set, hence the guard.
#if defined(EMBEDSERVE_KERNELS_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBEDSERVE_KERNELS_CPU_ROWS_INL_H
#undef EMBEDSERVE_KERNELS_CPU_ROWS_INL_H
#else
#define EMBEDSERVE_KERNELS_CPU_ROWS_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#include "hwy/highway.h"
#include "kernels/jobs.h"
#include "kernels/math/order.h"
#include "kernels/math/quantized.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kCacheLine = 64;
// Far enough to cover the latency of memory, near enough for the rows to stay in the first cache.
inline constexpr size_t kPrefetchRows = 16;

// Short rows go by faster.
template <class T>
constexpr size_t RowsAhead(int columns) {
  size_t bytes = columns * sizeof(T);
  if constexpr (Quantized<T>) bytes = RowBytes(T::kDtype, columns);
  if (bytes <= 2 * kCacheLine) return 4 * kPrefetchRows;
  return bytes <= 4 * kCacheLine ? 2 * kPrefetchRows : kPrefetchRows;
}

// The hardware follows on by itself in a longer row. A line that is wanted for writing is taken
// from other cores' caches too.
template <bool kForWriting = false>
HWY_INLINE void Prefetch(const void* start, size_t bytes) {
  // Asking for a line twice is not free.
  const bool aligned = (reinterpret_cast<uintptr_t>(start) | bytes) % kCacheLine == 0;
  constexpr size_t kMostBytes = 1024;
  const char* first = static_cast<const char*>(start);
  const size_t span = std::min(bytes, kMostBytes);
  for (size_t i = 0; i < span; i += kCacheLine) __builtin_prefetch(first + i, kForWriting);
  if (!aligned) __builtin_prefetch(first + span - 1, kForWriting);
}

// Hides how `pointer` was computed. GCC would otherwise keep the offset of each vector in a row in
// a register of its own, and run out of them.
template <class T>
HWY_INLINE T* Opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class D, class T>
HWY_INLINE hn::Vec<D> LoadWidened(D d, const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, values);
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Set(d, Widen(*values));
  } else {
    using Lane = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(d,
                         hn::LoadU(hn::Rebind<Lane, D>(), reinterpret_cast<const Lane*>(values)));
  }
}

// The codes from `column` on. In a row of Int4 that is even, unless there is only one lane.
template <class D, Quantized T>
HWY_INLINE hn::Vec<D> LoadCodes(D d, const T* row, size_t column) {
  constexpr int kLanes = hn::MaxLanes(D());
  constexpr int kPerByte = 8 / T::kBits;
  const uint8_t* bytes = &row[column / kPerByte].bits;
  const hn::RebindToSigned<D> ints;
  if constexpr (kLanes == 1) {
    return hn::Set(d, static_cast<float>(CodeIn<T>(*bytes, column % kPerByte)));
  } else if constexpr (std::is_same_v<T, Int8>) {
    return hn::ConvertTo(d, hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, D>(), bytes)));
  } else if constexpr (kLanes > 8) {
    const hn::Half<D> half;
    // Unqualified, since the portable target lacks it.
    return Combine(d, LoadCodes(half, row, column + kLanes / 2), LoadCodes(half, row, column));
  } else {
    const hn::RebindToUnsigned<D> words;
    alignas(32) static constexpr uint32_t kShifts[] = {0, 4, 8, 12, 16, 20, 24, 28};
    uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);  // At worst it reaches into the trailer.
    const auto shifted = hn::Set(words, word) >> hn::Load(words, kShifts);
    return hn::ConvertTo(d, hn::BitCast(ints, hn::And(shifted, hn::Set(words, kLastCode<T>))));
  }
}

template <class D, class T>
HWY_INLINE hn::Vec<D> SetWidened(D d, T value) {
  if constexpr (std::is_same_v<T, float> || hn::MaxLanes(D()) == 1) {
    return hn::Set(d, Widen(value));
  } else {
    const auto bits = hn::Set(hn::Rebind<uint16_t, D>(), value.bits);
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
  }
}

// a * b + c, rounded once.
template <class D, class V>
HWY_INLINE V Fused(D d, V a, V b, V c) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Set(d, fmaf(hn::GetLane(a), hn::GetLane(b), hn::GetLane(c)));
  } else {
    static_assert(hn::MaxLanes(D()) > 1 && HWY_NATIVE_FMA);
    return hn::MulAdd(a, b, c);
  }
}

// Reads a stored row of any type as floats, counting columns from `first`.
template <class D, class T>
struct RowReader {
  const T* row;

  HWY_INLINE RowReader(D /*d*/, const T* stored, int /*dim*/, size_t first = 0)
      : row(Opaque(stored + first)) {}
  HWY_INLINE hn::Vec<D> At(size_t column) const { return LoadWidened(D(), row + column); }
};

template <class D, Quantized T>
struct RowReader<D, T> {
  const T* row;
  size_t skipped;  // Columns of the first byte.
  hn::Vec<D> scale;
  hn::Vec<D> bias;

  HWY_INLINE RowReader(D d, const T* stored, int dim, size_t first = 0)
      : row(Opaque(stored + first * T::kBits / 8)),
        skipped(hn::MaxLanes(d) == 1 ? first % (8 / T::kBits) : 0),
        scale(SetWidened(d, TrailerOf(stored, dim).scale)),
        bias(SetWidened(d, TrailerOf(stored, dim).bias)) {}
  HWY_INLINE hn::Vec<D> At(size_t column) const {
    return Fused(D(), scale, LoadCodes(D(), row, skipped + column), bias);
  }
};

// Asks for what a RowReader needs for `count` columns.
template <class T>
HWY_INLINE void PrefetchColumns(const T* row, int dim, size_t column, size_t count) {
  if constexpr (Quantized<T>) {
    // Such rows straddle lines. The last codes of one share a line with its trailer.
    const T* start = Opaque(row + column * T::kBits / 8);
    const size_t bytes = CeilDiv<size_t>(count * T::kBits, 8);
    for (size_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i);
    if (std::cmp_less(column + count, dim)) __builtin_prefetch(start + bytes - 1);
    __builtin_prefetch(row + RowBytes(T::kDtype, dim) - 1);
  } else {
    Prefetch(Opaque(row + column), count * sizeof(T));
  }
}

template <class T>
HWY_INLINE void WidenRow(const T* HWY_RESTRICT row, int dim, float* HWY_RESTRICT out) {
  const hn::ScalableTag<float> d;
  const hn::CappedTag<float, 1> one;
  constexpr int kLanes = hn::MaxLanes(d);
  const RowReader many(d, row, dim);
  int c = 0;
  for (; c + kLanes <= dim; c += kLanes) hn::StoreU(many.At(c), d, out + c);
  const RowReader single(one, row, dim);
  for (; c < dim; ++c) out[c] = hn::GetLane(single.At(c));
}

template <class T>
HWY_INLINE void NarrowRow(const float* HWY_RESTRICT values, int dim, T* HWY_RESTRICT out) {
  const hn::ScalableTag<float> d;
  constexpr int kLanes = hn::MaxLanes(d);
  int c = 0;
  if constexpr (std::is_same_v<T, Float16> && kLanes > 1) {
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    const auto nan = hn::Set(d, BitCast<float>(INT32_MAX));  // Becomes the one that Narrow gives.
    for (; c + kLanes <= dim; c += kLanes) {
      const auto wide = hn::LoadU(d, values + c);
      hn::StoreU(hn::DemoteTo(halves, hn::IfThenElse(hn::IsNaN(wide), nan, wide)), halves,
                 reinterpret_cast<hwy::float16_t*>(out + c));
    }
  }
  for (; c < dim; ++c) out[c] = Narrow<T>(values[c]);
}

template <class Sum>
HWY_INLINE Sum SumOfSquares(const float* values, int dim) {
  Sum sums[kSquareLanes] = {};
  for (int base = 0; base < dim; base += kSquareLanes) {
    const int count = std::min(kSquareLanes, dim - base);
    for (int i = 0; i < count; ++i) sums[i] = AddSquare(sums[i], values[base + i]);
  }
#pragma GCC unroll 7
  for (int half = kSquareLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

HWY_INLINE void KeepMaxNorm(const TableView& table, float* values) {
  if (std::isinf(table.max_norm)) return;
  const float scale = NormScale(SumOfSquares<double>(values, table.dim), table.max_norm);
  for (int c = 0, dim = table.dim; c < dim; ++c) values[c] *= scale;
}

enum class Fold : uint8_t { kSum, kWeightedSum, kMax };

template <Fold kFold, class D, class V>
HWY_INLINE V FoldIn(D d, V so_far, V value, float weight) {
  if constexpr (kFold == Fold::kSum) {
    return hn::Add(so_far, value);
  } else if constexpr (kFold == Fold::kMax) {
    return hn::IfThenElse(hn::Gt(value, so_far), value, so_far);
  } else {
    return Fused(d, hn::Set(d, weight), value, so_far);
  }
}

// A List is a sequence of rows: size(), Row(i) and Weight(i).
//
// Folds rows [from, to) left to right, holding kVectors of columns in registers at a time. The
// last pass is moved back to end with the row; its first columns just get the same values again.
// For rows of Int4, `dim` must be even.
template <Fold kFold, int kVectors, class D, class List>
HWY_INLINE void FoldInPasses(D d, const List list, size_t from, size_t to, int dim, float* out) {
  constexpr int kLanes = hn::MaxLanes(D());
  constexpr int kWidth = kVectors * kLanes;
  constexpr size_t kAhead = RowsAhead<std::remove_cvref_t<decltype(*list.Row(0))>>(kWidth);
  for (int pass = 0; pass < dim; pass += kWidth) {
    const int column = std::min(pass, dim - kWidth);
    hn::Vec<D> folded[kVectors];
    for (auto& vector : folded) vector = hn::Set(d, kFold == Fold::kMax ? -INFINITY : 0.0F);
    for (size_t i = from; i < to; ++i) {
      const RowReader row(d, list.Row(i), dim, column);
      if (i + kAhead < list.size()) PrefetchColumns(list.Row(i + kAhead), dim, column, kWidth);
      const float weight = kFold == Fold::kWeightedSum ? list.Weight(i) : 1.0F;
      for (size_t v = 0; v < kVectors; ++v) {
        folded[v] = FoldIn<kFold>(d, folded[v], row.At(v * kLanes), weight);
      }
    }
    float* const part = Opaque(out + column);
    for (size_t v = 0; v < kVectors; ++v) hn::StoreU(folded[v], d, part + v * kLanes);
  }
}

template <Fold kFold, class List>
HWY_NOINLINE void FoldRun(const List& list, size_t from, size_t to, int dim, float* out) {
  const hn::ScalableTag<float> d;
  constexpr int kLanes = hn::MaxLanes(d);
  // A second pass over a short row would leave memory idle. That costs more than a few spills.
  if (dim >= 16 * kLanes) {
    FoldInPasses<kFold, 16>(d, list, from, to, dim, out);
  } else if (dim >= 8 * kLanes) {
    FoldInPasses<kFold, 8>(d, list, from, to, dim, out);
  } else if (dim >= 4 * kLanes) {
    FoldInPasses<kFold, 4>(d, list, from, to, dim, out);
  } else if (dim >= 2 * kLanes) {
    FoldInPasses<kFold, 2>(d, list, from, to, dim, out);
  } else if (dim >= 4) {
    FoldInPasses<kFold, 1>(hn::CappedTag<float, 4>(), list, from, to, dim, out);
  } else {
    FoldInPasses<kFold, 1>(hn::CappedTag<float, 1>(), list, from, to, dim, out);
  }
}

template <Fold kFold, class List>
HWY_NOINLINE void FoldRuns(const List& list, size_t from, size_t to, int dim,
                           float* HWY_RESTRICT out) {
  const auto start = [dim](float* values) {
    std::fill_n(values, dim, kFold == Fold::kMax ? -INFINITY : 0.0F);
  };
  const auto gain = [dim](float* HWY_RESTRICT values, const float* HWY_RESTRICT more) HWY_ATTR {
    for (int c = 0; c < dim; ++c) {
      values[c] = kFold == Fold::kMax ? Max(values[c], more[c]) : values[c] + more[c];
    }
  };
  HWY_ALIGN float group[kMaxDim];
  HWY_ALIGN float run[kMaxDim];
  start(out);
  while (from < to) {
    start(group);
    for (int runs = 0; runs < kRun && from < to; ++runs, from += kRun) {
      FoldRun<kFold>(list, from, std::min(from + kRun, to), dim, run);
      gain(group, run);
    }
    gain(out, group);
  }
}

// Folds rows [from, to) in the order of math/order.h.
template <Fold kFold, class List>
HWY_INLINE void FoldRows(const List& list, size_t from, size_t to, int dim, float* out) {
  if (to - from <= kRun) {
    FoldRun<kFold>(list, from, to, dim, out);
  } else {
    FoldRuns<kFold>(list, from, to, dim, out);
  }
}

}  // namespace embedserve::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
