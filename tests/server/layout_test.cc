#include "server/tables/layout.h"

#include <gtest/gtest.h>

#include <vector>

namespace embedserve::server {
namespace {

void ExpectRoundTrip(const Layout& layout, int64_t id) {
  const uint32_t position = layout.PositionOf(id);
  const Layout::Place place = layout.PlaceOf(position);
  EXPECT_EQ(layout.IdAt(position), id);
  EXPECT_EQ(place.slice, id % layout.partitions() % layout.slices());
  EXPECT_LT(place.slot, layout.Slots(place.slice));
  EXPECT_EQ(layout.PositionAt(place), position);
  EXPECT_EQ(layout.Keys(place.slice).KeyOf(place.slot), id);
}

TEST(LayoutTest, EveryIdHasItsOwnSlot) {
  for (const int rows : {1, 2, 7, 64, 101}) {
    for (const int partitions : {1, 2, 3, 8, 200}) {
      for (const int shards : {1, 2, 3, 5}) {
        const Layout layout(rows, partitions, shards);
        std::vector<int64_t> counts(layout.slices());
        for (int id = 0; id < rows; ++id) {
          ExpectRoundTrip(layout, id);
          ++counts[layout.PlaceOf(layout.PositionOf(id)).slice];
        }
        for (uint32_t slice = 0; slice < layout.slices(); ++slice) {
          EXPECT_EQ(layout.Rows(slice), counts[slice]);
        }
      }
    }
  }
}

TEST(LayoutTest, IsExactUpToTheLargestTable) {
  const int64_t rows = int64_t{UINT32_MAX} - 4096;
  for (const int partitions : {1, 3, 7, 1024, 4095, 4096}) {
    for (int64_t id = rows - 9000; id < rows; ++id) ExpectRoundTrip({rows, partitions, 3}, id);
  }
}

}  // namespace
}  // namespace embedserve::server
