#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/write.cc"
#include "hwy/foreach_target.h"  // Compiles this file once for each instruction set.
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {
namespace {

template <bool kNormal>
HWY_NOINLINE void InitialRow(const FillJob& job, int64_t key, float* HWY_RESTRICT values) {
  const Initializer initializer = job.initializer;
  const uint64_t seed = job.table.seed;
  const int blocks = CeilDiv(job.table.dim, kInitialColumns);
  for (int block = 0; block < blocks; ++block) {
    const InitialBlock initial = InitialValues<kNormal>(initializer, seed, key, block);
    for (int i = 0; i < kInitialColumns; ++i)
      values[block * kInitialColumns + i] = initial.value[i];
  }
}

template <class T>
void FillAs(const FillJob& job, size_t first, size_t last) {
  const TableView& table = job.table;
  HWY_ALIGN float values[kMaxDim];
  for (size_t slot = first; slot < last; ++slot) {
    if (job.initializer.normal) {
      InitialRow<true>(job, table.keys.KeyOf(slot), values);
    } else {
      InitialRow<false>(job, table.keys.KeyOf(slot), values);
    }
    KeepMaxNorm(table, values);
    NarrowRow(values, table.dim, table.Row<T>(slot));
  }
  std::fill(table.State(first), table.State(last), job.state);
}

template <class T>
int64_t WriteAs(const WriteJob& job, size_t first, size_t last) {
  const TableView& table = job.table;
  const int dim = table.dim;
  HWY_ALIGN float values[2 * kMaxDim];
  int64_t total = 0;
  for (size_t i = first; i < last; ++i) {
    const uint32_t ahead = job.slots[std::min(i + kPrefetchRows, last - 1)];
    if (ahead != kNone) Prefetch(table.Row<T>(ahead), dim * sizeof(T));
    if (job.slots[i] == kNone) continue;
    T* row = table.Row<T>(job.slots[i]);
    const float* given = job.rows + i * dim;
    if (!std::isinf(table.max_norm)) {
      WidenRow(given, dim, values);
      KeepMaxNorm(table, values);
      given = values;
    }
    float* clamped = std::is_same_v<T, float> ? reinterpret_cast<float*>(row) : values;
    int saturated = 0;
#pragma GCC ivdep
    for (int c = 0; c < dim; ++c) clamped[c] = Saturate(given[c], kLargest<T>, 0.0F, saturated);
    if constexpr (!std::is_same_v<T, float>) NarrowRow(values, dim, row);
    total += saturated;
  }
  return total;
}

void Fill(const FillJob& job, size_t first, size_t last) {
  WithType(job.table.dtype, [&]<class T>() { FillAs<T>(job, first, last); });
}

int64_t Write(const WriteJob& job, size_t first, size_t last) {
  return WithType(job.table.dtype, [&]<class T>() { return WriteAs<T>(job, first, last); });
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

int64_t WriteRows(const WriteJob& job, size_t first, size_t last) {
  return HWY_DYNAMIC_DISPATCH(Write)(job, first, last);
}

}  // namespace embedserve::kernels::cpu
#endif
