#include "proto/placement.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace embedserve {
namespace {

constexpr char kSeparator = '@';  // No table's name has it.

int64_t PartOf(int64_t total, int index, int parts) { return (total - index + parts - 1) / parts; }

// Keys fall unevenly, and no share may be full before the table is.
int64_t KeyLimit(int64_t max_rows, int shares) {
  constexpr double kDeviations = 6;
  const auto mean = static_cast<double>(PartOf(max_rows, 0, shares));
  return std::min(max_rows, static_cast<int64_t>(mean + kDeviations * (std::sqrt(mean) + 1)));
}

}  // namespace

std::string ShareName(const v1::PlacedTable& table) {
  return absl::StrCat(table.definition().name(), absl::string_view(&kSeparator, 1),
                      table.generation());
}

absl::string_view TableOfShare(absl::string_view share) {
  return share.substr(0, share.find(kSeparator));
}

int64_t GenerationOfShare(absl::string_view share) {
  int64_t generation = 0;
  const size_t at = share.find(kSeparator);
  const bool found =
      at != absl::string_view::npos && absl::SimpleAtoi(share.substr(at + 1), &generation);
  return found ? generation : 0;
}

bool HasShareIn(const v1::PlacedTable& table, int cell) {
  return std::ranges::count(table.cells(), cell) > 0;
}

v1::Table ShareDefinition(const v1::PlacedTable& table, int index) {
  const v1::Table& whole = table.definition();
  const int shares = table.cells_size();
  v1::Table share = whole;
  share.set_name(ShareName(table));
  share.mutable_share()->set_index(index);
  share.mutable_share()->set_count(shares);
  share.set_partitions(static_cast<int>(PartOf(whole.partitions(), index, shares)));
  if (whole.has_max_rows()) share.set_max_rows(KeyLimit(whole.max_rows(), shares));
  if (whole.has_admission_keys()) {
    share.set_admission_keys(PartOf(whole.admission_keys(), 0, shares));
  }
  const int64_t padding = whole.padding_idx();
  if (whole.has_rows()) share.set_rows(PartOf(whole.rows(), index, shares));
  if (whole.has_rows() && whole.has_padding_idx()) share.set_padding_idx(padding / shares);
  if ((whole.has_rows() ? padding % shares : ShareOfKey(padding, whole.seed(), shares)) != index) {
    share.clear_padding_idx();
    share.clear_zero_padding();
  }
  return share;
}

// The seed differs from that of the hash within a share, whose partitions would else be uneven.
int ShareOfKey(int64_t key, uint64_t seed, int shares) {
  return static_cast<int>((XXH3_64bits_withSeed(&key, sizeof key, ~seed) >> 32) * shares >> 32);
}

}  // namespace embedserve
