#include <variant>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include "hwy/foreach_target.h"  // Compiles this file once for each instruction set.
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {
namespace {

struct GradientRows {
  std::span<const Contribution> all;

  size_t size() const { return all.size(); }
  const float* Row(size_t i) const { return all[i].gradient; }
  float Weight(size_t i) const { return all[i].weight; }
  bool StartsRow(size_t i) const {
    return i == 0 || i >= all.size() || all[i].slot != all[i - 1].slot;
  }
  size_t EndOfRow(size_t start) const {
    while (!StartsRow(++start)) {
    }
    return start;
  }
};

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
    return saturated + StepColumns<T>(for_row, dim, values, state,
                                      [&](int c, int& /*saturated*/) { return sums[c]; });
  } else {
    return StepColumns<T>(optimizer, dim, values, state, gradient_of);
  }
}

template <class T>
HWY_NOINLINE void StoreRounded(const UpdateJob& job, uint32_t slot,
                               const float* HWY_RESTRICT values) {
  const int dim = job.table.dim;
  const uint64_t seed = job.table.seed;
  const uint64_t step = job.rule.step;
  const int64_t key = job.table.keys.KeyOf(slot);
  HWY_ALIGN uint32_t noise[kMaxDim];
  for (int block = 0; block < CeilDiv(dim, kRoundingColumns); ++block) {
    const RandomBits bits = RoundingBlock(seed, key, step, block);
    for (int c = 0; c < kRoundingColumns; ++c) {
      noise[block * kRoundingColumns + c] = RoundingNoise(bits, c);
    }
  }
  T* HWY_RESTRICT row = job.table.Row<T>(slot);
  for (int c = 0; c < dim; ++c) row[c] = NarrowStochastically<T>(values[c], noise[c]);
}

template <class T, class O>
HWY_INLINE int StepRow(const UpdateJob& job, const O& optimizer, uint32_t slot, uint32_t count,
                       float* sums) {
  const TableView& table = job.table;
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
  if constexpr (!std::is_same_v<T, float>) StoreRounded<T>(job, slot, values);
  return saturated;
}

template <class T, class O>
int64_t UpdateAs(const UpdateJob& job, const O optimizer, const GradientRows list, size_t first,
                 size_t last) {
  const TableView& table = job.table;
  HWY_ALIGN float sums[kMaxDim];
  int64_t saturated = 0;
  while (!list.StartsRow(first)) ++first;
  size_t prefetched = first;
  for (size_t from = first, to = first; from < last; from = to) {
    to = list.EndOfRow(from);
    for (; prefetched < std::min(to + kPrefetchRows / 2, last); ++prefetched) {
      if (!list.StartsRow(prefetched)) continue;
      const uint32_t slot = list.all[prefetched].slot;
      Prefetch(table.Row<T>(slot), table.dim * sizeof(T));
      if (table.state_width > 0) Prefetch(table.State(slot), table.state_width * sizeof(float));
    }
    FoldRows<Fold::kWeightedSum>(list, from, to, table.dim, sums);
    saturated += StepRow<T>(job, optimizer, list.all[from].slot, to - from, sums);
  }
  return saturated;
}

void Sum(const UpdateJob& job, std::span<const Contribution> grouped, float* sums) {
  const GradientRows list{grouped};
  const int dim = job.table.dim;
  for (size_t from = 0, to = 0; from < list.size(); from = to, sums += dim) {
    to = list.EndOfRow(from);
    FoldRows<Fold::kWeightedSum>(list, from, to, dim, sums);
    const float divisor = Divisor(job.rule, to - from);
    if (divisor == 1.0F) continue;
    for (int c = 0; c < dim; ++c) sums[c] /= divisor;
  }
}

int64_t Update(const UpdateJob& job, std::span<const Contribution> grouped, size_t first,
               size_t last) {
  return WithType(job.table.dtype, [&]<class T>() {
    return std::visit(
        [&](const auto& optimizer) { return UpdateAs<T>(job, optimizer, {grouped}, first, last); },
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

void SumRows(const UpdateJob& job, std::span<const Contribution> grouped, float* sums) {
  HWY_DYNAMIC_DISPATCH(Sum)(job, grouped, sums);
}

int64_t UpdateRows(const UpdateJob& job, std::span<const Contribution> grouped, size_t first,
                   size_t last) {
  return HWY_DYNAMIC_DISPATCH(Update)(job, grouped, first, last);
}

}  // namespace embedserve::kernels::cpu
#endif
