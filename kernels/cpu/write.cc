#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/write.cc"
#include "hwy/foreach_target.h"  // Compiles this file once for each instruction set.
#include "kernels/cpu/random-inl.h"
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {
namespace {

template <bool kNormal>
HWY_NOINLINE void InitialRow(const FillJob& job, int64_t key, float* HWY_RESTRICT values) {
  const Initializer initializer = job.initializer;
  const int dim = job.table.dim;
  static_assert(kMaxDim % (kBlocksAtOnce * kInitialColumns) == 0);
  HWY_ALIGN uint32_t words[kMaxDim];
  const int blocks = CeilDiv(dim, kInitialColumns);
  RandomBlocks(job.table.seed, Purpose::kInitialValue, key, 0, blocks, words);
  for (ptrdiff_t c = 0; c < dim; c += 2) {
    InitialPair<kNormal>(initializer, words[c], words[c + 1], values[c], values[c + 1]);
  }
}

template <Quantized T>
HWY_INLINE Quantizer<T> QuantizerOf(const float* values, int dim) {
  const hn::ScalableTag<float> d;
  constexpr int kLanes = hn::MaxLanes(d);
  auto lows = hn::Set(d, values[0]);
  auto highs = lows;
  int c = 0;
  for (; c + kLanes <= dim; c += kLanes) {
    lows = hn::Min(lows, hn::LoadU(d, values + c));
    highs = hn::Max(highs, hn::LoadU(d, values + c));
  }
  float least = hn::GetLane(hn::MinOfLanes(d, lows));
  float greatest = hn::GetLane(hn::MaxOfLanes(d, highs));
  for (; c < dim; ++c) {
    least = Min(least, values[c]);
    greatest = Max(greatest, values[c]);
  }
  return Quantizer<T>::For(least, greatest);
}

// Returns the number of values clamped.
template <Quantized T>
HWY_NOINLINE int QuantizeRow(const float* HWY_RESTRICT values, int dim, T* HWY_RESTRICT row) {
  const Quantizer<T> quantizer = QuantizerOf<T>(values, dim);
  const int bytes = CodeBytes<T>(dim);
  int saturated = 0;
  HWY_ALIGN uint8_t codes[kMaxDim];
  for (int c = 0; c < dim; ++c) codes[c] = quantizer.Code(values[c], saturated);
  std::fill(codes + dim, codes + bytes * 8 / T::kBits, 0);
  for (ptrdiff_t i = 0; i < bytes; ++i) {
    row[i].bits = std::is_same_v<T, Int8> ? codes[i] : codes[2 * i] | codes[2 * i + 1] << 4;
  }
  std::memcpy(&row[bytes].bits, &quantizer.trailer, sizeof quantizer.trailer);
  return saturated;
}

template <class T>
void FillAs(const FillJob& job, size_t first, size_t last) {
  const TableView& table = job.table;
  HWY_ALIGN float values[kMaxDim];
  for (size_t i = first; i < last; ++i) {
    const uint32_t slot = job.keys == nullptr ? i : job.slots[i];
    if (slot == kNone) continue;
    const int64_t key = job.keys == nullptr ? table.keys.KeyOf(slot) : job.keys[i];
    if (job.initializer.normal) {
      InitialRow<true>(job, key, values);
    } else {
      InitialRow<false>(job, key, values);
    }
    KeepMaxNorm(table, values);
    if constexpr (Quantized<T>) {
      QuantizeRow(values, table.dim, table.Row<T>(slot));
    } else {
      NarrowRow(values, table.dim, table.Row<T>(slot));
    }
    std::fill_n(table.State(slot), table.state_width, job.state);
  }
}

template <class T>
int64_t WriteAs(const WriteJob& job, size_t first, size_t last) {
  const TableView& table = job.table;
  const int dim = table.dim;
  HWY_ALIGN float values[2 * kMaxDim];
  int64_t total = 0;
  for (size_t i = first; i < last; ++i) {
    const uint32_t ahead = job.slots[std::min(i + kPrefetchRows, last - 1)];
    if (ahead != kNone) Prefetch<true>(table.Row<T>(ahead), table.RowBytes());
    if (job.slots[i] == kNone) continue;
    T* row = table.Row<T>(job.slots[i]);
    const float* given = job.rows + i * dim;
    if (!std::isinf(table.max_norm)) {
      WidenRow(given, dim, values);
      KeepMaxNorm(table, values);
      given = values;
    }
    if constexpr (Quantized<T>) {
      total += QuantizeRow(given, dim, row);
    } else {
      float* clamped = std::is_same_v<T, float> ? reinterpret_cast<float*>(row) : values;
      int saturated = 0;
#pragma GCC ivdep
      for (int c = 0; c < dim; ++c) clamped[c] = Saturate(given[c], kLargest<T>, 0.0F, saturated);
      if constexpr (!std::is_same_v<T, float>) NarrowRow(values, dim, row);
      total += saturated;
    }
  }
  return total;
}

void Fill(const FillJob& job, size_t first, size_t last) {
  WithRowType(job.table.dtype, [&]<class T>() { FillAs<T>(job, first, last); });
}

int64_t Write(const WriteJob& job, size_t first, size_t last) {
  return WithRowType(job.table.dtype, [&]<class T>() { return WriteAs<T>(job, first, last); });
}

}  // namespace
}  // namespace embedserve::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embedserve::kernels::cpu {

HWY_EXPORT(Fill);
HWY_EXPORT(Write);

void FillRows(const FillJob& job, size_t first, size_t last) {
  HWY_DYNAMIC_DISPATCH(Fill)(job, first, last);
}

void CopyRowsOut(const CopyJob& job, size_t first, size_t last) {
  const size_t bytes = job.table.RowBytes();
  for (size_t i = first; i < last; ++i) {
    std::memcpy(job.bytes + i * bytes, job.table.Row<std::byte>(job.slots[i]), bytes);
  }
}

void CopyRowsIn(const CopyJob& job, size_t first, size_t last) {
  const size_t bytes = job.table.RowBytes();
  for (size_t i = first; i < last; ++i) {
    if (job.slots[i] == kNone) continue;
    std::memcpy(job.table.Row<std::byte>(job.slots[i]), job.bytes + i * bytes, bytes);
  }
}

int64_t WriteRows(const WriteJob& job, size_t first, size_t last) {
  return HWY_DYNAMIC_DISPATCH(Write)(job, first, last);
}

}  // namespace embedserve::kernels::cpu
#endif
