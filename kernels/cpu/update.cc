#include <bit>
#include <variant>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include "hwy/foreach_target.h"  // Compiles this file once for each instruction set.
#include "kernels/cpu/random-inl.h"
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {
namespace {

// `gradient_of(column, saturated)` gives the gradient, so that the usual case is a single pass.
template <class T, class O, class GradientOf>
HWY_INLINE int StepColumns(const O optimizer, int dim, float* HWY_RESTRICT values,
                           float* HWY_RESTRICT state, GradientOf gradient_of) {
  int saturated = 0;
#pragma GCC ivdep
  for (int c = 0; c < dim; ++c) {
    ColumnState column{};
    for (int i = 0; i < O::kColumnStates; ++i) column.value[i] = state[i * dim + c];
    values[c] = StepColumn<T>(optimizer, values[c], gradient_of(c, saturated), column, saturated);
    for (int i = 0; i < O::kColumnStates; ++i) state[i * dim + c] = column.value[i];
  }
  return saturated;
}

// Most steps are nowhere near an overflow, and the guards would be much of their work.
// Changes nothing and returns false if the step needs its guards. If a gradient is not finite,
// neither is its step or its state.
template <class T, class O>
HWY_INLINE bool StepUnguarded(const O optimizer, int dim, const float* HWY_RESTRICT gradients,
                              float* HWY_RESTRICT values, float* HWY_RESTRICT state) {
  HWY_ALIGN float before[1 + O::kColumnStates][kMaxDim + kCacheLine];
  Watch watch;
#pragma GCC ivdep
  for (int c = 0; c < dim; ++c) {
    ColumnState column{};
    before[0][c] = values[c];
    for (int i = 0; i < O::kColumnStates; ++i)
      before[1 + i][c] = column.value[i] = state[i * dim + c];
    values[c] = StepColumn<T>(optimizer, values[c], gradients[c], column, watch);
    for (int i = 0; i < O::kColumnStates; ++i) state[i * dim + c] = column.value[i];
  }
  if (watch.excess == 0) return true;
  std::copy_n(before[0], dim, values);
  for (int i = 0; i < O::kColumnStates; ++i)
    std::copy_n(before[1 + i], dim, state + ptrdiff_t{i} * dim);
  return false;
}

template <class T, class O>
HWY_INLINE int StepValues(const O& optimizer, int dim, float divisor, float weight_decay,
                          float* HWY_RESTRICT sums, float* values, float* state) {
  const auto gradient_of = [&](int c, int& saturated) HWY_ATTR {
    return Gradient(sums[c], values[c], divisor, weight_decay, saturated);
  };
  if constexpr (O::kRowState) {
    int saturated = 0;
    for (int c = 0; c < dim; ++c) sums[c] = gradient_of(c, saturated);
    const Sgd for_row = optimizer.ForRow(SumOfSquares<float>(sums, dim), dim, *state, saturated);
    if (StepUnguarded<T>(for_row, dim, sums, values, state)) return saturated;
    return saturated + StepColumns<T>(for_row, dim, values, state,
                                      [&](int c, int& /*saturated*/) { return sums[c]; });
  } else {
    const bool plain = divisor == 1.0F && weight_decay == 0.0F;
    if (plain && StepUnguarded<T>(optimizer, dim, sums, values, state)) return 0;
    return StepColumns<T>(optimizer, dim, values, state, gradient_of);
  }
}

template <class T>
HWY_NOINLINE void StoreRounded(const UpdateJob& job, uint32_t slot, int64_t key,
                               const float* HWY_RESTRICT values) {
  const int dim = job.table.dim;
  // A block's halves are in the order of their columns, as RoundingNoise reads them.
  static_assert(std::endian::native == std::endian::little);
  static_assert(kMaxDim % (kBlocksAtOnce * kRoundingColumns) == 0);
  HWY_ALIGN uint16_t noise[kMaxDim];
  RandomBlocks(job.table.seed, Purpose::kRounding, key, job.rule.step,
               CeilDiv(dim, kRoundingColumns), noise);
  T* HWY_RESTRICT row = job.table.Row<T>(slot);
  for (int c = 0; c < dim; ++c) row[c] = NarrowStochastically<T>(values[c], noise[c]);
}

// The row of what a bag holds, or kNone.
HWY_INLINE uint32_t SlotOf(const UpdateJob& job, uint32_t index) {
  return job.keys.empty() ? index : job.slots[index];
}

template <class T, class O>
HWY_INLINE int StepRow(const UpdateJob& job, const O& optimizer, uint32_t index, uint32_t count,
                       float* sums) {
  const TableView& table = job.table;
  const uint32_t slot = SlotOf(job, index);
  HWY_ALIGN float widened[kMaxDim];
  float* values = widened;
  if constexpr (std::is_same_v<T, float>) {
    values = table.Row<T>(slot);
  } else {
    WidenRow(table.Row<T>(slot), table.dim, widened);
  }
  const int saturated = StepValues<T>(optimizer, table.dim, Divisor(job.rule, count),
                                      job.rule.weight_decay, sums, values, table.State(slot));
  KeepMaxNorm(table, values);
  if constexpr (!std::is_same_v<T, float>) {
    StoreRounded<T>(job, slot, job.keys.empty() ? table.keys.KeyOf(slot) : job.keys[index], values);
  }
  return saturated;
}

template <class T, class O>
int64_t UpdateAs(const UpdateJob& job, const O optimizer, const Grouped list, size_t first,
                 size_t last) {
  const TableView& table = job.table;
  HWY_ALIGN float sums[kMaxDim];
  int64_t saturated = 0;
  while (!list.StartsRow(first)) ++first;
  // Row r's contributions end at ends[r % kKnown], for r in [done, found).
  constexpr size_t kKnown = kPrefetchRows;
  constexpr size_t kAhead = 6;
  size_t ends[kKnown];
  size_t found = 0;
  const auto prefetch = [&](size_t row, size_t most_bytes) HWY_ATTR __attribute__((always_inline)) {
    const uint32_t slot = SlotOf(job, list.all[ends[row % kKnown] - 1].slot);
    if (slot == kNone) return;
    Prefetch<true>(table.Row<T>(slot), std::min(table.dim * sizeof(T), most_bytes));
    if (table.state_width == 0) return;
    Prefetch<true>(table.State(slot), std::min<size_t>(table.StateBytes(), most_bytes));
  };
  for (size_t from = first, next = first, done = 0; from < last; ++done) {
    // First lines are asked for in bursts, so that their pages are looked up side by side.
    for (; done % (kKnown / 2) == 0 && next < last && found - done < kKnown; ++found) {
      ends[found % kKnown] = next = list.EndOfRow(next);
      prefetch(found, kCacheLine);
    }
    if (done + kAhead < found) prefetch(done + kAhead, SIZE_MAX);
    const size_t to = ends[done % kKnown];
    if (const uint32_t index = list.all[from].slot; SlotOf(job, index) != kNone) {
      FoldRows<Fold::kWeightedSum>(list, from, to, table.dim, sums);
      saturated += StepRow<T>(job, optimizer, index, to - from, sums);
    }
    from = to;
  }
  return saturated;
}

void Sum(const UpdateJob& job, const Grouped& list, float* sums) {
  const int dim = job.table.dim;
  for (size_t from = 0, to = 0; from < list.size(); from = to, sums += dim) {
    to = list.EndOfRow(from);
    FoldRows<Fold::kWeightedSum>(list, from, to, dim, sums);
    const float divisor = Divisor(job.rule, to - from);
    if (divisor == 1.0F) continue;
    for (int c = 0; c < dim; ++c) sums[c] /= divisor;
  }
}

int64_t Update(const UpdateJob& job, const Grouped& grouped, size_t first, size_t last) {
  return WithType(job.table.dtype, [&]<class T>() {
    return std::visit(
        [&](const auto& optimizer) { return UpdateAs<T>(job, optimizer, grouped, first, last); },
        job.optimizer);
  });
}

}  // namespace
}  // namespace embedserve::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embedserve::kernels::cpu {

HWY_EXPORT(Sum);
HWY_EXPORT(Update);

void SumRows(const UpdateJob& job, const Grouped& grouped, float* sums) {
  HWY_DYNAMIC_DISPATCH(Sum)(job, grouped, sums);
}

int64_t UpdateRows(const UpdateJob& job, const Grouped& grouped, size_t first, size_t last) {
  return HWY_DYNAMIC_DISPATCH(Update)(job, grouped, first, last);
}

}  // namespace embedserve::kernels::cpu
#endif
