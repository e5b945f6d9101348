#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/paging.h"
#include "kernels/cuda/plans.h"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/segment_sum.cuh"
#include "kernels/cuda/task.cuh"

namespace embedserve::kernels::cuda {
namespace {

// A job's output rows, on the device.
struct Output {
  std::byte* rows;
  uint32_t count;
  Dtype dtype;

  template <class T, int kWidth>
  DEVICE void Store(uint32_t row, int dim, const Columns<kWidth>& columns,
                    const Pack<T, kWidth>& pack) const {
    const int64_t start = int64_t{row} * dim;
    if (dtype == Dtype::kFloat32) {
      columns.Store(reinterpret_cast<float*>(rows) + start, As<float>(pack));
    } else if (dtype == Dtype::kFloat16) {
      columns.Store(reinterpret_cast<Float16*>(rows) + start, As<Float16>(pack));
    } else {
      columns.Store(reinterpret_cast<BFloat16*>(rows) + start, As<BFloat16>(pack));
    }
  }

  template <class To, class From, int kWidth>
  static DEVICE Pack<To, kWidth> As(const Pack<From, kWidth>& pack) {
    if constexpr (std::is_same_v<To, From>) {
      return pack;
    } else {
      return Convert<To>(pack);
    }
  }
};

// Finds the rows that a job names, as ContiguousRows does.
template <class T>
struct TableRows {
  const std::byte* start;
  const std::byte* extra;
  const PagedArray* tiers;
  const PagedArray* places;
  uint32_t slots;
  uint32_t stride;
  int dim;

  static TableRows Of(const LookupJob& job) {
    const TableView& table = job.table;
    return {static_cast<const std::byte*>(table.rows),
            static_cast<const std::byte*>(job.extra),
            table.paging.rows,
            table.paging.places,
            table.slots,
            static_cast<uint32_t>(table.RowBytes()),
            table.dim};
  }

  const void* alignment() const {
    return reinterpret_cast<uintptr_t>(extra) % kLoadBytes == 0 ? start : extra;
  }

  // Each step is taken for all the rows, so that its loads overlap. The result for kNone is not to
  // be read.
  template <uint32_t kCount>
  DEVICE void Find(const Term (&terms)[kCount], const T* (&rows)[kCount]) const {
    uint32_t place[kCount];
    const std::byte* found[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) place[i] = terms[i].row < slots ? terms[i].row : 0;
    if (tiers == nullptr) {
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) found[i] = start + uint64_t{place[i]} * stride;
    } else {
      if (places != nullptr) {
#pragma unroll
        for (uint32_t& each : place) each = PlaceOf(*places, each);
      }
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) found[i] = AtPlace(tiers, place[i], stride);
    }
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const uint32_t row = terms[i].row;
      if (row >= slots && row != kNone) found[i] = extra + uint64_t{row - slots} * stride;
      rows[i] = reinterpret_cast<const T*>(found[i]);
    }
  }
};

template <class T>
struct Gather {
  static constexpr int kWidth = kLoadColumns<T>;
  static constexpr uint32_t kRows = kRowsInFlight;  // For each team.

  TableRows<T> table;
  const uint32_t* slots;
  Layout<kWidth> layout;
  Output out;

  DEVICE void Run(int64_t thread) const {
    const Team<kWidth> team = layout.TeamOf(thread);
    const Columns<kWidth> columns = team.columns();
    if (team.index * kRows >= out.count || columns.count <= 0) return;
    const uint32_t first = team.index * kRows;
    const uint32_t left = out.count - first;
    Term terms[kRows] = {};
#pragma unroll
    for (uint32_t i = 0; i < kRows; ++i) terms[i].row = i < left ? __ldg(slots + first + i) : kNone;
    const T* rows[kRows];
    table.Find(terms, rows);
    Stored<T, kWidth> packs[kRows] = {};  // Of any type, these are zeros.
#pragma unroll
    for (uint32_t i = 0; i < kRows; ++i) {
      if (terms[i].row != kNone) packs[i] = LoadStored(rows[i], layout.dim, columns);
    }
#pragma unroll
    for (uint32_t i = 0; i < kRows; ++i) {
      if (i < left) out.Store(first + i, layout.dim, columns, Decoded(packs[i]));
    }
  }

  static DEVICE auto Decoded(const Stored<T, kWidth>& stored) {
    if constexpr (Quantized<T>) {
      Pack<float, kWidth> values;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) values.value[c] = stored.At(c);
      return values;
    } else {
      return stored;
    }
  }
};

// Bags as a List.
template <class T>
struct BagList {
  using Value = T;

  TableRows<T> rows;
  const uint32_t* slots;
  const float* weights;     // Or null.
  const uint32_t* offsets;  // Or null.
  uint32_t size;
  uint32_t bags;

  DEVICE Term TermAt(uint32_t position) const {
    return {__ldg(slots + position), weights == nullptr ? 1.0F : __ldg(weights + position)};
  }
  DEVICE Segment Bag(uint32_t bag) const {
    if (offsets == nullptr) return {bag, bag + 1};
    return {__ldg(offsets + bag), __ldg(offsets + bag + 1)};
  }
  // Only asked of lists with a long bag, which have offsets.
  DEVICE Segment SegmentAt(uint32_t position) const {
    return Bag(RangeOf(offsets, bags, position));
  }
};

template <class T, class Reduction>
struct Pool {
  SegmentSum<BagList<T>, Reduction> sum;
  Output out;
  uint32_t bags_per_team;
  bool mean;

  DEVICE void Run(int64_t thread) const {
    const auto team = sum.layout.TeamOf(thread);
    const auto columns = team.columns();
    if (team.index * bags_per_team >= out.count || columns.count <= 0) return;
    const uint32_t first = team.index * bags_per_team;
    const uint32_t last = first + Min(bags_per_team, out.count - first);
    for (uint32_t bag = first; bag < last; ++bag) {
      const Segment segment = sum.list.Bag(bag);
      Pack<float, kLoadColumns<T>> total{};
      if (segment.size() > 0) total = sum.Total(segment, columns);
      if (mean && segment.size() > 1) {
#pragma unroll
        for (float& value : total.value) value /= static_cast<float>(segment.size());
      }
      out.Store(bag, team.dim, columns, Convert<float>(total));
    }
  }
};

uint32_t LongestBag(const Bags& bags) {
  uint32_t longest = 1;
  for (size_t i = 1; i < bags.offsets.size(); ++i) {
    longest = std::max(longest, bags.offsets[i] - bags.offsets[i - 1]);
  }
  return longest;
}

template <class T>
void PlanGather(Operation& operation, const LookupJob& job, const Output& out) {
  const auto rows = TableRows<T>::Of(job);
  const Gather<T> task{rows, operation.Input(job.bags.slots),
                       Layout<kLoadColumns<T>>::Wide(job.table.dim, rows.alignment()), out};
  Launch(operation, Operation::kFinalStep, task,
         task.layout.Threads(CeilDiv<int64_t>(out.count, Gather<T>::kRows)));
}

template <class T, class Reduction>
void PlanPool(Operation& operation, const LookupJob& job, const Output& out) {
  const Bags& bags = job.bags;
  const BagList<T> list{TableRows<T>::Of(job),
                        operation.Input(bags.slots),
                        operation.Input(bags.weights, bags.slots.size()),
                        operation.Input(bags.offsets),
                        static_cast<uint32_t>(bags.slots.size()),
                        out.count};
  const uint32_t rows_per_bag = list.size / list.bags + 1;
  const Pool<T, Reduction> task{
      SegmentSum<BagList<T>, Reduction>::Plan(operation, 0, list, job.table.dim, LongestBag(bags)),
      out, std::clamp(kRowsPerTeam / rows_per_bag, 1U, kMostBagsPerTeam),
      job.pooling == Pooling::kMean};
  Launch(operation, Operation::kFinalStep, task,
         task.sum.layout.Threads(CeilDiv<int64_t>(out.count, task.bags_per_team)));
}

}  // namespace

void Plan(Operation& operation, std::span<const LookupJob> jobs) {
  for (const LookupJob& job : jobs) {
    if (job.bags.size() == 0) continue;
    const size_t bytes = job.bags.size() * job.table.dim * SizeOf(job.out_dtype);
    const Output out{operation.Output(static_cast<std::byte*>(job.out), bytes),
                     static_cast<uint32_t>(job.bags.size()), job.out_dtype};
    WithRowType(job.table.dtype, [&]<class T>() {
      if (job.pooling == Pooling::kNone) {
        PlanGather<T>(operation, job, out);
      } else if (job.pooling == Pooling::kMax) {
        PlanPool<T, Maximum>(operation, job, out);
      } else {
        PlanPool<T, Addition>(operation, job, out);
      }
    });
  }
}

}  // namespace embedserve::kernels::cuda
