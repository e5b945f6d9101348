// Times the memory traffic of a kernel without its arithmetic. For each bag, all cores read a byte
// from each cache line of its source rows, and then write a byte to each line of its target row.
//
// Usage: bench_touch SOURCES SOURCE_BYTES TARGETS TARGET_BYTES, the rows' numbers and sizes. A
// step's method is how many rows to prefetch ahead. Its input is 32-bit words: the number of bags,
// their offsets, each one's target, and the sources.

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "bench/driver.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/thread_pool.h"

namespace embedserve::bench {
namespace {

namespace cpu = kernels::cpu;

constexpr size_t kLine = 64;
constexpr size_t kMostLines = 16;  // In a row.
constexpr size_t kTasksPerThread = 24;

// On huge pages, as tables are.
absl::StatusOr<kernels::Memory> Map(size_t bytes) {
  ASSIGN_OR_RETURN(kernels::Memory memory, cpu::MapMemory(bytes));
  std::memset(memory.get(), 1, bytes);
  return memory;
}

struct Rows {
  // Unrolled, so that more rows fit in the processor's window.
  template <class Visit>
  [[gnu::always_inline]] void ForEachLine(uint32_t row, Visit visit) const {
    uint8_t* const first = start + row * bytes;
#pragma GCC unroll 16
    for (size_t line = 1; line < kMostLines; ++line) {
      if (line * kLine >= bytes) break;
      visit(first + (line - 1) * kLine);
    }
    visit(first + bytes - 1);
  }
  [[gnu::always_inline]] void Prefetch(std::span<const uint32_t> rows, size_t i) const {
    if (i < rows.size()) ForEachLine(rows[i], [](const uint8_t* at) { __builtin_prefetch(at); });
  }

  uint8_t* start;
  size_t bytes;
};

struct Bags {
  std::span<const uint32_t> offsets;
  std::span<const uint32_t> targets;
  std::span<const uint32_t> sources;
};

void Touch(const Bags bags, size_t first, size_t last, const Rows from, const Rows to,
           size_t ahead) {
  for (size_t bag = first; bag < last; ++bag) {
    to.Prefetch(bags.targets, bag + ahead / 2);
    for (size_t i = bags.offsets[bag], end = bags.offsets[bag + 1]; i < end; ++i) {
      from.Prefetch(bags.sources, i + ahead);
      from.ForEachLine(bags.sources[i], [](const volatile uint8_t* line) { return *line; });
    }
    to.ForEachLine(bags.targets[bag], [](volatile uint8_t* line) { *line = 2; });
  }
}

absl::Status Run(std::span<char*> sizes) {
  if (sizes.size() != 4) return Invalid("expected the numbers and sizes of both kinds of rows");
  ASSIGN_OR_RETURN(const auto from, Map(std::stoul(sizes[0]) * std::stoul(sizes[1])));
  ASSIGN_OR_RETURN(const auto to, Map(std::stoul(sizes[2]) * std::stoul(sizes[3])));
  const Rows sources{reinterpret_cast<uint8_t*>(from.get()), std::stoul(sizes[1])};
  const Rows targets{reinterpret_cast<uint8_t*>(to.get()), std::stoul(sizes[3])};
  cpu::ThreadPool pool(cpu::UsableCores());
  const size_t tasks = kTasksPerThread * pool.threads();
  return Drive([&](const Step& step) -> absl::StatusOr<double> {
    std::vector<uint32_t> words(std::filesystem::file_size(step.in) / sizeof(uint32_t));
    std::ifstream(step.in, std::ios::binary)
        .read(reinterpret_cast<char*>(words.data()), std::ssize(std::as_bytes(std::span(words))));
    const size_t count = words.at(0);
    const std::span<const uint32_t> rest = std::span(words).subspan(1);
    const Bags bags{rest.first(count + 1), rest.subspan(count + 1, count),
                    rest.subspan(2 * count + 1)};
    const size_t ahead = std::stoul(step.method);

    const Stopwatch watch;
    pool.ParallelFor(tasks, [&](size_t task) {
      Touch(bags, count * task / tasks, count * (task + 1) / tasks, sources, targets, ahead);
    });
    return watch.Seconds();
  });
}

}  // namespace
}  // namespace embedserve::bench

int main(int argc, char** argv) {
  return embedserve::bench::ExitCode(embedserve::bench::Run(std::span(argv, argc).subspan(1)));
}
