#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lookup.cc"
#include "hwy/foreach_target.h"  // Compiles this file once for each instruction set.
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embedserve::kernels::cpu::HWY_NAMESPACE {
namespace {

// The rows that a job names, as a List.
template <class T>
class TableRows {
 public:
  explicit TableRows(const LookupJob& job)
      : stride_(job.table.RowBytes() / sizeof(T)),
        table_slots_(job.table.slots),
        rows_(static_cast<const T*>(job.table.rows)),
        extra_(static_cast<const T*>(job.extra)),
        slots_(job.bags.slots),
        weights_(job.bags.weights) {}

  size_t size() const { return slots_.size(); }
  const T* Row(size_t i) const {
    const size_t slot = slots_[i];
    if (slot >= table_slots_) [[unlikely]] {
      return extra_ + (slot - table_slots_) * stride_;
    }
    return rows_ + slot * stride_;
  }
  float Weight(size_t i) const { return weights_[i]; }

 private:
  size_t stride_;
  size_t table_slots_;
  const T* rows_;
  const T* extra_;
  std::span<const uint32_t> slots_;
  const float* weights_;
};

// Calls `produce(float* values)`, which may fill `width` of them, and leaves the first `dim`,
// rounded, as output row `row`.
template <class Produce>
HWY_INLINE void Emit(const LookupJob& job, size_t row, int width, Produce produce) {
  const int dim = job.table.dim;
  if (job.out_dtype == Dtype::kFloat32 && width == dim) {
    produce(static_cast<float*>(job.out) + row * dim);
    return;
  }
  HWY_ALIGN float values[2 * kMaxDim];
  produce(values);
  if (job.out_dtype == Dtype::kFloat32) {
    std::copy_n(values, dim, static_cast<float*>(job.out) + row * dim);
  } else if (job.out_dtype == Dtype::kFloat16) {
    NarrowRow(values, dim, static_cast<Float16*>(job.out) + row * dim);
  } else {
    NarrowRow(values, dim, static_cast<BFloat16*>(job.out) + row * dim);
  }
}

template <class T>
void Gather(const LookupJob& job, size_t first, size_t last) {
  const TableView& table = job.table;
  const std::span<const uint32_t> slots = job.bags.slots;
  const TableRows<T> list(job);
  const size_t row_bytes = table.RowBytes();
  const size_t out_bytes = size_t{1} * table.dim * SizeOf(job.out_dtype);
  for (size_t i = first; i < last; ++i) {
    const size_t ahead = std::min(i + kPrefetchRows, last - 1);
    if (slots[ahead] != kNone) Prefetch(list.Row(ahead), row_bytes);
    std::byte* out = static_cast<std::byte*>(job.out) + i * out_bytes;
    if (slots[i] == kNone) {
      std::memset(out, 0, out_bytes);
    } else if (table.dtype == job.out_dtype) {
      std::memcpy(out, list.Row(i), out_bytes);
    } else {
      Emit(job, i, table.dim,
           [&](float* values) HWY_ATTR { WidenRow(list.Row(i), table.dim, values); });
    }
  }
}

template <class T, Fold kFold>
void Pool(const LookupJob& job, size_t first, size_t last) {
  const int dim = job.table.dim;
  const Bags& bags = job.bags;
  const TableRows<T> list(job);
  const int width = std::is_same_v<T, Int4> ? dim + dim % 2 : dim;
  const size_t ahead = RowsAhead<T>(dim);
  for (size_t i = bags.Begin(first), end = std::min(i + ahead, list.size()); i < end; ++i) {
    Prefetch(list.Row(i), job.table.RowBytes());
  }
  for (size_t bag = first; bag < last; ++bag) {
    const uint32_t from = bags.Begin(bag);
    const uint32_t to = bags.Begin(bag + 1);
    Emit(job, bag, width, [&](float* values) HWY_ATTR {
      if (from == to) {
        std::fill_n(values, dim, 0.0F);
        return;
      }
      FoldRows<kFold>(list, from, to, width, values);
      if (job.pooling == Pooling::kMean && to - from > 1) {
        const auto count = static_cast<float>(to - from);
        for (int c = 0; c < dim; ++c) values[c] /= count;
      }
      // Only runs that overflow in opposite directions can make a NaN.
      if (to - from > kRun) {
        for (int c = 0; c < dim; ++c) values[c] = Narrow<float>(values[c]);
      }
    });
  }
}

void Lookup(const LookupJob& job, size_t first, size_t last) {
  WithRowType(job.table.dtype, [&]<class T>() {
    if (job.pooling == Pooling::kNone) {
      Gather<T>(job, first, last);
    } else if (job.pooling == Pooling::kMax) {
      Pool<T, Fold::kMax>(job, first, last);
    } else if (job.bags.weights != nullptr) {
      Pool<T, Fold::kWeightedSum>(job, first, last);
    } else {
      Pool<T, Fold::kSum>(job, first, last);
    }
  });
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace embedserve::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embedserve::kernels::cpu {

HWY_EXPORT(Lookup);
HWY_EXPORT(TargetName);

void LookupBags(const LookupJob& job, size_t first, size_t last) {
  HWY_DYNAMIC_DISPATCH(Lookup)(job, first, last);
}

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace embedserve::kernels::cpu
#endif
