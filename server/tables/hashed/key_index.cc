#include "server/tables/hashed/key_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/math/weight_tree.h"
#include "proto/random_id.h"

namespace embedserve::server {
namespace {

constexpr int kPlaces = 7;
constexpr size_t kAhead = 16;  // How many keys ahead a bucket is asked for.

// With 2^b buckets or more, a position needs at most b + 4 bits, which leaves 67 - b for the low
// end of the scrambled key. That tells apart all keys whose first buckets are fewer than this
// apart.
constexpr uint32_t kExactSteps = 8;
constexpr uint8_t kExact = 0x80;

int64_t KeysFor(int64_t buckets) { return buckets * kPlaces * 4 / 5; }

// Each step can be undone, so distinct keys stay distinct.
uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9;
  return bits ^ bits >> 32;
}

}  // namespace

struct KeyIndex::Bucket {
  // Zero for a free place. Else the key's lowest 7 bits, with kExact if it lies that near its first
  // bucket; one that lies further must be checked against its entry.
  std::array<uint8_t, kPlaces> tags;
  uint8_t passed;  // Keys that found it full and went on. Once it is 255 it stays so.
  std::array<uint64_t, kPlaces> cells;  // The key's next bits, above its position.

  // The first place with this tag, or else the last.
  int Guess(uint8_t tag) const {
    constexpr uint64_t kOnes = UINT64_MAX / 255;
    uint64_t bytes = 0;
    std::memcpy(&bytes, this, sizeof bytes);
    bytes ^= tag * kOnes;
    return std::countr_zero(((bytes - kOnes) & ~bytes & kOnes << 7) | uint64_t{1} << 55) / 8;
  }
};

// A key on its way through the buckets.
struct KeyIndex::Probe {
  Bucket* bucket;
  uint64_t bits;  // As in a cell.
  uint32_t steps;
  uint8_t tag;
};

// The buckets are two thirds to four fifths full.
int64_t KeyIndex::BytesFor(int64_t capacity) {
  static_assert(sizeof(Bucket) == 64);
  int64_t buckets = 5;
  while (KeysFor(buckets) < capacity) buckets += buckets / 5;
  return buckets * int64_t{sizeof(Bucket)};
}

KeyIndex::KeyIndex(std::shared_ptr<kernels::Budget> budget)
    : memory_(std::move(budget)), seed_(RandomId()) {}

absl::Status KeyIndex::Allocate(int64_t capacity) {
  const int64_t bytes = BytesFor(capacity);
  position_mask_ = std::bit_ceil<uint64_t>(KeysFor(bytes / int64_t{sizeof(Bucket)})) - 1;
  return memory_.Grow(bytes);
}

inline KeyIndex::Probe KeyIndex::Start(int64_t key) const {
  const uint64_t hash = Scramble(key ^ seed_);
  const size_t bucket = __uint128_t{hash} * (memory_.size() / sizeof(Bucket)) >> 64;
  return {reinterpret_cast<Bucket*>(memory_.data()) + bucket, (hash >> 7) * (position_mask_ + 1), 0,
          static_cast<uint8_t>(hash | kExact)};
}

void KeyIndex::Advance(Probe& probe) const {
  if (reinterpret_cast<std::byte*>(++probe.bucket) == memory_.data() + memory_.size()) {
    probe.bucket = reinterpret_cast<Bucket*>(memory_.data());
  }
  if (++probe.steps == kExactSteps) probe.tag = std::max(probe.tag & ~kExact, 1);
}

int KeyIndex::Search(int64_t key, const KeyEntry* entries, Probe& probe) const {
  for (; probe.steps < memory_.size() / sizeof(Bucket); Advance(probe)) {
    const Bucket& bucket = *probe.bucket;
    for (int place = bucket.Guess(probe.tag); place < kPlaces; ++place) {
      const uint64_t position = bucket.cells[place] ^ probe.bits;
      if (bucket.tags[place] != probe.tag || position > position_mask_) continue;
      if (probe.steps < kExactSteps || entries[position].key == key) return place;
    }
    if (bucket.passed == 0) break;
  }
  return -1;
}

// The first pass over a block looks in one place for each key, with no branch on what it finds. The
// few keys that are left get the whole search, by when their next buckets have arrived.
void KeyIndex::Find(std::span<const int64_t> keys, const KeyEntry* entries,
                    uint32_t* positions) const {
  constexpr size_t kBlock = 256;
  const uint64_t mask = position_mask_;
  Probe probes[2 * kAhead];
  const auto ask = [&](size_t i) {
    __builtin_prefetch((probes[i % std::size(probes)] = Start(keys[i])).bucket);
  };
  for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) ask(i);
  for (size_t first = 0; first < keys.size(); first += kBlock) {
    size_t left[kBlock];
    size_t count = 0;
    for (size_t i = first; i < std::min(first + kBlock, keys.size()); ++i) {
      if (i + kAhead < keys.size()) ask(i + kAhead);
      const auto [bucket, bits, steps, tag] = probes[i % std::size(probes)];
      const int place = bucket->Guess(tag);
      const uint64_t position = bucket->cells[place] ^ bits;
      const size_t missed = size_t{bucket->tags[place] != tag} | size_t{position > mask};
      __builtin_prefetch(bucket + missed);
      positions[i] = position;
      left[count] = i;
      count += missed;
    }
    for (const size_t i : std::span(left, count)) {
      Probe probe = Start(keys[i]);
      const int place = Search(keys[i], entries, probe);
      positions[i] = place < 0 ? kernels::kNone : probe.bucket->cells[place] & mask;
    }
  }
}

template <class Use>
void KeyIndex::ForEachProbe(std::span<const uint32_t> positions, const KeyEntry* entries,
                            Use use) const {
  Probe probes[2 * kAhead];
  for (size_t i = 0; i < positions.size() + kAhead; ++i) {
    if (i < positions.size()) {
      __builtin_prefetch((probes[i % std::size(probes)] = Start(entries[positions[i]].key)).bucket);
    }
    if (i >= kAhead) use(probes[(i - kAhead) % std::size(probes)], positions[i - kAhead]);
  }
}

void KeyIndex::Insert(std::span<const uint32_t> positions, const KeyEntry* entries) {
  ForEachProbe(positions, entries, [this](Probe probe, uint32_t position) {
    for (;; Advance(probe)) {
      Bucket& bucket = *probe.bucket;
      if (const int place = bucket.Guess(0); bucket.tags[place] == 0) {
        bucket.tags[place] = probe.tag;
        bucket.cells[place] = probe.bits | position;
        return;
      }
      if (bucket.passed < UINT8_MAX) ++bucket.passed;
    }
  });
}

void KeyIndex::Remove(std::span<const uint32_t> positions, const KeyEntry* entries) {
  ForEachProbe(positions, entries, [&](Probe probe, uint32_t position) {
    Probe found = probe;
    const int place = Search(entries[position].key, entries, found);
    found.bucket->tags[place] = 0;
    for (; probe.steps < found.steps; Advance(probe)) {
      if (probe.bucket->passed < UINT8_MAX) --probe.bucket->passed;
    }
  });
}

}  // namespace embedserve::server
