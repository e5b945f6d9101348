#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kernels/cuda/plans.h"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/task.cuh"

namespace embedserve::kernels::cuda {
namespace {

using RowColumns = Columns<kFloatColumns>;

// Calls use(columns, values) for each of a thread's packs of a row, with source(columns) scaled to
// `max_norm`. Every thread of the team must call it.
template <class Source, class Use>
DEVICE void ForEachWithinNorm(const Team<kFloatColumns>& team, float max_norm, Source source,
                              Use use) {
  float scale = 1;
  if (max_norm != INFINITY) {
    SumOfSquares<double> squares;
    for (RowColumns columns = team.columns(); columns.count > 0; columns = team.After(columns)) {
      squares.Add(columns, source(columns));
    }
    scale = NormScale(squares.Total(team), max_norm);
  }
  for (RowColumns columns = team.columns(); columns.count > 0; columns = team.After(columns)) {
    Floats values = source(columns);
#pragma unroll
    for (float& value : values.value) value *= scale;
    use(columns, values);
  }
}

template <class T>
struct FillRows {
  static_assert(kInitialColumns == kFloatColumns);

  FillJob job;
  Layout<kFloatColumns> layout;

  DEVICE void Run(int64_t thread) const {
    const TableView& table = job.table;
    const Team<kFloatColumns> team = layout.TeamOf(thread);
    if (team.index >= table.slots) return;
    const uint32_t slot = team.index;
    const int64_t key = table.keys.KeyOf(slot);
    const auto initial = [&](const RowColumns& columns) {
      const int block = columns.first / kInitialColumns;
      return BitCast<Floats>(job.initializer.normal
                                 ? InitialValues<true>(job.initializer, table.seed, key, block)
                                 : InitialValues<false>(job.initializer, table.seed, key, block));
    };
    ForEachWithinNorm(team, table.max_norm, initial,
                      [&](const RowColumns& columns, const Floats& values) {
                        columns.Store(table.Row<T>(slot), Convert<T>(values));
                      });
    for (int i = team.rank; i < table.state_width; i += team.size) table.State(slot)[i] = job.state;
  }
};

template <class T>
struct WriteRows {
  TableView table;
  Layout<kFloatColumns> layout;
  const uint32_t* slots;
  const float* rows;
  const uint8_t* superseded;  // Or null. Such a row is counted, and left to the later job to store.
  uint32_t count;
  Counter* counter;

  DEVICE void Run(int64_t thread) const {
    const Team<kFloatColumns> team = layout.TeamOf(thread);
    if (team.index >= count) return;
    const uint32_t slot = slots[team.index];
    if (slot == kNone) return;
    const bool stored = superseded == nullptr || superseded[team.index] == 0;
    int saturated = 0;
    const auto given = [&](const RowColumns& columns) {
      return columns.Load(rows + team.index * team.dim);
    };
    ForEachWithinNorm(team, table.max_norm, given, [&](const RowColumns& columns, Floats values) {
#pragma unroll
      for (float& value : values.value) value = Saturate(value, kLargest<T>, 0.0F, saturated);
      if (stored) columns.Store(table.Row<T>(slot), Convert<T>(values));
    });
    Count(counter, saturated);
  }
};

Layout<kFloatColumns> LayoutOf(const TableView& table) {
  return Layout<kFloatColumns>::Wide(table.dim, table.rows).WithinWarp();
}

// For each job, which of its rows a later job writes again; nothing for the only job of a table.
// With that, jobs that run at once take effect as if in order.
std::vector<std::vector<uint8_t>> FindSuperseded(std::span<const WriteJob> jobs) {
  absl::flat_hash_map<const void*, int> jobs_of_table;
  for (const WriteJob& job : jobs) ++jobs_of_table[job.table.rows];
  absl::flat_hash_set<std::pair<const void*, uint32_t>> written;
  std::vector<std::vector<uint8_t>> superseded(jobs.size());
  for (size_t i = jobs.size(); i-- > 0;) {
    if (jobs_of_table[jobs[i].table.rows] == 1) continue;
    for (const uint32_t slot : jobs[i].slots) {
      superseded[i].push_back(written.emplace(jobs[i].table.rows, slot).second ? 0 : 1);
    }
  }
  return superseded;
}

}  // namespace

void Plan(Operation& operation, const FillJob& job) {
  WithType(job.table.dtype, [&]<class T>() {
    const FillRows<T> task{job, LayoutOf(job.table)};
    Launch(operation, Operation::kFinalStep, task, task.layout.Threads(job.table.slots));
  });
}

void Plan(Operation& operation, std::span<const WriteJob> jobs) {
  Counter* counters = operation.Counters(jobs);
  std::vector<std::vector<uint8_t>> superseded = FindSuperseded(jobs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    const WriteJob& job = jobs[i];
    WithType(job.table.dtype, [&]<class T>() {
      const WriteRows<T> task{job.table,
                              LayoutOf(job.table),
                              operation.Input(job.slots),
                              operation.Input(job.rows, job.slots.size() * job.table.dim),
                              operation.Input(std::move(superseded[i])),
                              static_cast<uint32_t>(job.slots.size()),
                              counters + i};
      Launch(operation, Operation::kFinalStep, task, task.layout.Threads(task.count));
    });
  }
}

}  // namespace embedserve::kernels::cuda
