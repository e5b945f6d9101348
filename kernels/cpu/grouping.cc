#include "kernels/cpu/grouping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace embedserve::kernels::cpu {
namespace {

// Fewer contributions than this are not worth another thread.
constexpr size_t kStripeSize = 16384;

// The contributions of one job whose slots end in the `bits` bits of `index`. One thread sorts
// them.
struct Stripe {
  const UpdateJob* job;
  int bits;
  uint32_t index;
  std::span<Contribution> sorted;
  Contribution* spare;  // Room for as many.
  Source* sources;      // The job's, in the one stripe that is to list them.
};

size_t CountContributions(const UpdateJob& job) {
  size_t count = 0;
  for (const GradientPart& part : job.parts) count += part.bags.slots.size();
  return count;
}

// None if Grouped can do without.
size_t CountSources(const UpdateJob& job) {
  if (job.parts.size() == 1 && job.parts[0].bags.weights == nullptr) return 0;
  size_t count = 0;
  for (const auto& [bags, gradients] : job.parts) {
    count += bags.weights == nullptr ? bags.size() : bags.slots.size();
  }
  return count;
}

void ListSources(const UpdateJob& job, Source* out) {
  for (const auto& [bags, gradients] : job.parts) {
    for (size_t bag = 0; bag < bags.size(); ++bag) {
      const float* gradient = gradients + bag * job.table.dim;
      if (bags.weights == nullptr) {
        *out++ = {gradient, 1.0F};
        continue;
      }
      for (uint32_t i = bags.Begin(bag); i < bags.Begin(bag + 1); ++i) {
        *out++ = {gradient, bags.weights[i]};
      }
    }
  }
}

size_t CountInStripe(const UpdateJob& job, uint32_t mask, uint32_t index) {
  uint32_t count = 0;
  for (const GradientPart& part : job.parts) {
    for (const uint32_t slot : part.bags.slots)
      count += static_cast<uint32_t>((slot & mask) == index);
  }
  return count;
}

// Another stripe's contribution is written too and then overwritten, which saves a branch.
void Collect(const Stripe& stripe, Contribution* out) {
  const uint32_t mask = (1U << stripe.bits) - 1;
  const uint32_t index = stripe.index;
  const Contribution* end = out + stripe.sorted.size();
  uint32_t first_source = 0;
  for (const GradientPart& part : stripe.job->parts) {
    const Bags bags = part.bags;
    const bool by_id = bags.weights != nullptr;
    for (uint32_t bag = 0; bag < bags.size(); ++bag) {
      for (uint32_t i = bags.Begin(bag), last = bags.Begin(bag + 1); i < last; ++i) {
        const uint32_t slot = bags.slots[i];
        *out = {slot, first_source + (by_id ? i : bag)};
        out += static_cast<size_t>((slot & mask) == index);
        if (out == end) return;
      }
    }
    first_source += by_id ? bags.slots.size() : bags.size();
  }
}

// A stable radix sort from the lowest digit up. Short lists get short digits.
void Sort(const Stripe& stripe) {
  constexpr int kMaxDigitBits = 11;
  const size_t count = stripe.sorted.size();
  const int key_bits = std::max<int>(std::bit_width(stripe.job->IndexLimit() - 1) - stripe.bits, 1);
  const int passes = CeilDiv(key_bits, std::clamp<int>(std::bit_width(count), 3, kMaxDigitBits));
  const int digit_bits = CeilDiv(key_bits, passes);
  const uint32_t mask = (1U << digit_bits) - 1;

  Contribution* from = passes % 2 == 0 ? stripe.sorted.data() : stripe.spare;
  Contribution* to = passes % 2 == 0 ? stripe.spare : stripe.sorted.data();
  if (stripe.sources != nullptr) ListSources(*stripe.job, stripe.sources);
  Collect(stripe, from);
  // Each pass counts the digits for the next.
  std::array<std::array<uint32_t, 1 << kMaxDigitBits>, 2> counts;  // Cleared as far as needed.
  std::fill_n(counts[0].begin(), mask + 1, 0);
  for (size_t i = 0; i < count; ++i) ++counts[0][from[i].slot >> stripe.bits & mask];
  for (int pass = 0, shift = stripe.bits; pass < passes; ++pass, shift += digit_bits) {
    uint32_t* starts = counts[pass % 2].data();
    uint32_t* next = counts[1 - pass % 2].data();
    std::exclusive_scan(starts, starts + mask + 1, starts, 0U);
    std::fill_n(next, mask + 1, 0);
    const bool more = pass + 1 < passes;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t digits = from[i].slot >> shift;
      Contribution* const place = to + starts[digits & mask]++;
      *place = from[i];
      __builtin_prefetch(place + 8, 1);  // The next line: the hardware follows only a few streams.
      if (more) ++next[digits >> digit_bits & mask];
    }
    std::swap(from, to);
  }
}

}  // namespace

size_t GroupingRoom(std::span<const UpdateJob> jobs) {
  size_t room = 0;
  for (const UpdateJob& job : jobs) {
    room += CountSources(job) * sizeof(Source) + 2 * CountContributions(job) * sizeof(Contribution);
  }
  return room;
}

std::vector<Grouped> GroupByRow(std::span<const UpdateJob> jobs, std::byte* room,
                                ThreadPool& pool) {
  std::vector<Grouped> grouped;
  std::vector<Stripe> stripes;
  const int most_ways = std::min(pool.threads(), 16);  // Each stripe reads all of its job's slots.
  size_t total = 0;
  for (const UpdateJob& job : jobs) {
    const size_t count = CountContributions(job);
    const size_t ways = std::bit_floor(std::clamp<size_t>(count / kStripeSize, 1, most_ways));
    auto* sources = reinterpret_cast<Source*>(room);
    auto* sorted = reinterpret_cast<Contribution*>(sources + CountSources(job));
    if (CountSources(job) == 0) sources = nullptr;
    const float* gradients = job.parts.empty() ? nullptr : job.parts[0].gradients;
    grouped.push_back({{sorted, count}, sources, gradients, size_t{1} * job.table.dim});
    room = reinterpret_cast<std::byte*>(sorted + 2 * count);
    total += count;
    for (uint32_t index = 0, left = count; index < ways && left > 0; ++index) {
      const size_t size = index + 1 == ways ? left : CountInStripe(job, ways - 1, index);
      if (size == 0) continue;
      stripes.push_back({&job,
                         std::countr_zero(ways),
                         index,
                         {sorted, size},
                         sorted + count,
                         std::exchange(sources, nullptr)});
      sorted += size;
      left -= size;
    }
  }
  if (total < kStripeSize) {
    for (const Stripe& stripe : stripes) Sort(stripe);
  } else {
    // Largest first, so that the threads finish together.
    std::ranges::sort(stripes, std::greater(), [](const Stripe& s) { return s.sorted.size(); });
    pool.ParallelFor(stripes.size(), [&](size_t i) { Sort(stripes[i]); });
  }
  return grouped;
}

}  // namespace embedserve::kernels::cpu
