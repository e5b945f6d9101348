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
  Contribution* spare;  // Room for as many, and one more.
};

size_t CountContributions(const UpdateJob& job) {
  size_t count = 0;
  for (const GradientPart& part : job.parts) count += part.bags.slots.size();
  return count;
}

// Writes one place past the last contribution, in return for having no branch on the stripe.
void Collect(const Stripe& stripe, Contribution* out) {
  const uint32_t mask = (1U << stripe.bits) - 1;
  const uint32_t index = stripe.index;
  for (const GradientPart& part : stripe.job->parts) {
    const Bags bags = part.bags;
    const float* gradient = part.gradients;
    for (size_t bag = 0; bag < bags.size(); ++bag, gradient += stripe.job->table.dim) {
      for (uint32_t i = bags.Begin(bag), end = bags.Begin(bag + 1); i < end; ++i) {
        const uint32_t slot = bags.slots[i];
        *out = {gradient, slot, bags.weights == nullptr ? 1.0F : bags.weights[i]};
        out += static_cast<size_t>((slot & mask) == index);
      }
    }
  }
}

// A stable radix sort from the lowest digit up. Short lists get short digits.
void Sort(const Stripe& stripe) {
  constexpr int kMaxDigitBits = 11;
  const size_t count = stripe.sorted.size();
  const int key_bits = std::max<int>(std::bit_width(stripe.job->table.slots - 1) - stripe.bits, 1);
  const int passes = CeilDiv(key_bits, std::clamp<int>(std::bit_width(count), 3, kMaxDigitBits));
  const int digit_bits = CeilDiv(key_bits, passes);
  const uint32_t mask = (1U << digit_bits) - 1;

  Contribution* from = stripe.spare;
  Contribution* to = stripe.sorted.data();
  Collect(stripe, from);
  std::array<uint32_t, 1 << kMaxDigitBits> starts;  // NOLINT(*-member-init): cleared as needed.
  for (int pass = 0, shift = stripe.bits; pass < passes; ++pass, shift += digit_bits) {
    std::fill_n(starts.begin(), mask + 1, 0);
    for (size_t i = 0; i < count; ++i) ++starts[from[i].slot >> shift & mask];
    std::exclusive_scan(starts.begin(), starts.begin() + mask + 1, starts.begin(), 0U);
    for (size_t i = 0; i < count; ++i) to[starts[from[i].slot >> shift & mask]++] = from[i];
    std::swap(from, to);
  }
  if (from == stripe.spare) std::copy_n(from, count, stripe.sorted.begin());
}

}  // namespace

size_t GroupingRoom(std::span<const UpdateJob> jobs) {
  size_t room = 0;
  for (const UpdateJob& job : jobs) {
    const size_t count = CountContributions(job);
    room += 2 * count + count / kStripeSize + 1;
  }
  return room;
}

std::vector<std::span<const Contribution>> GroupByRow(std::span<const UpdateJob> jobs,
                                                      Contribution* room, ThreadPool& pool) {
  std::vector<std::span<const Contribution>> grouped;
  std::vector<Stripe> stripes;
  size_t total = 0;
  for (const UpdateJob& job : jobs) {
    const size_t count = CountContributions(job);
    const size_t ways = std::bit_floor(std::clamp<size_t>(count / kStripeSize, 1, pool.threads()));
    Contribution* sorted = room;
    grouped.emplace_back(sorted, count);
    room += count;
    total += count;
    std::vector<size_t> sizes(ways, ways == 1 ? count : 0);
    for (const GradientPart& part : ways == 1 ? job.parts.first(0) : job.parts) {
      for (const uint32_t slot : part.bags.slots) ++sizes[slot & (ways - 1)];
    }
    for (uint32_t index = 0; index < ways; ++index) {
      if (sizes[index] == 0) continue;
      stripes.push_back({&job, std::countr_zero(ways), index, {sorted, sizes[index]}, room});
      sorted += sizes[index];
      room += sizes[index] + 1;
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
