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

// Steps the columns from `first` on, each with `gradient_of(column, saturated)`.
template <class T, class O, class GradientOf>
HWY_INLINE int StepColumns(const O optimizer, int first, int dim, float* HWY_RESTRICT values,
                           float* HWY_RESTRICT state, GradientOf gradient_of) {
  int saturated = 0;
#pragma GCC ivdep
  for (int c = first; c < dim; ++c) {
    ColumnState column{};
    for (int i = 0; i < O::kColumnStates; ++i) column.value[i] = state[i * dim + c];
    values[c] = StepColumn<T>(optimizer, values[c], gradient_of(c, saturated), column, saturated);
    for (int i = 0; i < O::kColumnStates; ++i) state[i * dim + c] = column.value[i];
  }
  return saturated;
}

// Most steps are nowhere near an overflow, and the guards would be much of their work. This steps
// kWidth columns at a time from `first` on, until some need the guards, and returns where it has
// stopped. If a gradient is not finite, neither is its step or its state.
template <class T, int kWidth, class O>
HWY_INLINE int StepBlocks(const O optimizer, int first, int dim,
                          const float* HWY_RESTRICT gradients, float* HWY_RESTRICT values,
                          float* HWY_RESTRICT state) {
  const hn::CappedTag<float, kWidth> d;
  for (; first + kWidth <= dim; first += kWidth) {
    HWY_ALIGN float next[1 + O::kColumnStates][kWidth];
    Watch watch;
#pragma GCC unroll 4
    for (int c = 0; c < kWidth; ++c) {
      ColumnState column{};
      for (int i = 0; i < O::kColumnStates; ++i) column.value[i] = state[i * dim + first + c];
      next[0][c] = StepColumn<T>(optimizer, values[first + c], gradients[first + c], column, watch);
      for (int i = 0; i < O::kColumnStates; ++i) next[1 + i][c] = column.value[i];
    }
    if (watch.excess != 0) break;
    for (int c = 0; c < kWidth; c += hn::MaxLanes(d)) {
      hn::StoreU(hn::Load(d, next[0] + c), d, values + first + c);
      for (int i = 0; i < O::kColumnStates; ++i) {
        hn::StoreU(hn::Load(d, next[1 + i] + c), d, state + (i * dim + first + c));
      }
    }
  }
  return first;
}

// Returns how many columns it has stepped.
template <class T, class O>
HWY_INLINE int StepUnguarded(const O& optimizer, int dim, const float* gradients, float* values,
                             float* state) {
  const int first = StepBlocks<T, 32>(optimizer, 0, dim, gradients, values, state);
  return StepBlocks<T, 8>(optimizer, first, dim, gradients, values, state);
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
    const int done = StepUnguarded<T>(for_row, dim, sums, values, state);
    return saturated + StepColumns<T>(for_row, done, dim, values, state,
                                      [&](int c, int& /*saturated*/) { return sums[c]; });
  } else {
    const bool plain = divisor == 1.0F && weight_decay == 0.0F;
    const int done = plain ? StepUnguarded<T>(optimizer, dim, sums, values, state) : 0;
    return StepColumns<T>(optimizer, done, dim, values, state, gradient_of);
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

// Some neighbouring rows of a Grouped. Where each one's contributions end is found without a
// branch, as that could not be foreseen.
struct Stretch {
  static constexpr size_t kMostRows = 1024;

  // Both must be where a row starts.
  HWY_INLINE Stretch(const UpdateJob& job, const Grouped& list, size_t from, size_t last) {
    size_t found = 0;
    for (size_t i = from; i < last && found < kMostRows; ++i) {
      ends[found] = i + 1;
      found += static_cast<size_t>(i + 1 == last || list.all[i].slot != list.all[i + 1].slot);
    }
    rows = found;
    for (size_t row = 0; row < found; ++row) slots[row] = SlotOf(job, list.all[ends[row] - 1].slot);
  }

  size_t rows;
  uint32_t ends[kMostRows];
  uint32_t slots[kMostRows];
};

template <class T, class O>
int64_t UpdateAs(const UpdateJob& job, const O optimizer, const Grouped list, size_t first,
                 size_t last) {
  constexpr size_t kBurst = 8;
  constexpr size_t kAhead = 4;
  const TableView table = job.table;
  HWY_ALIGN float sums[kMaxDim];
  int64_t saturated = 0;
  while (!list.StartsRow(first)) ++first;
  while (!list.StartsRow(last)) ++last;
  for (size_t from = first; from < last;) {
    const Stretch stretch(job, list, from, last);
    const auto slot_of = [&](size_t row) {
      return row < stretch.rows ? stretch.slots[row] : kNone;
    };
    for (size_t row = 0, asked = 0; row < stretch.rows; from = stretch.ends[row++]) {
      // First lines are asked for in bursts, so that their pages are looked up side by side.
      for (; row % kBurst == 0 && asked < std::min(row + 3 * kBurst, stretch.rows); ++asked) {
        if (stretch.slots[asked] == kNone) continue;
        __builtin_prefetch(table.Row<T>(stretch.slots[asked]));
        if (table.state_width > 0) __builtin_prefetch(table.State(stretch.slots[asked]));
      }
      if (stretch.slots[row] == kNone) continue;
      // The other lines are asked for in two goes, which the processor takes better than one.
      const uint32_t ahead = slot_of(row + kAhead);
      if (ahead != kNone) Prefetch<true>(table.Row<T>(ahead), table.dim * sizeof(T));
      const size_t to = stretch.ends[row];
      FoldRows<Fold::kWeightedSum>(list, from, to, table.dim, sums);
      if (ahead != kNone && table.state_width > 0) {
        Prefetch<true>(table.State(ahead), table.StateBytes());
      }
      saturated += StepRow<T>(job, optimizer, list.all[from].slot, to - from, sums);
    }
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
