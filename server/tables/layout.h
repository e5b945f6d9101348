#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/jobs.h"

namespace embedserve::server {

// Where the rows of a table are.
//
// In an indexed table, id k is row k / partitions of partition k % partitions, which spreads ids
// that are sorted by frequency. Its *position* is its place with all the partitions laid end to
// end, and depends on the definition alone. The partitions are dealt in turn to *slices*, one for
// each shard used, and a row's *slot* is its place within its slice. With one slice, slots are
// positions.
class Layout {
 public:
  struct Place {
    uint32_t slice;
    uint32_t slot;
  };

  Layout(int64_t rows, int partitions, int shards)
      : rows_(rows),
        partitions_(partitions),
        partition_rows_(kernels::CeilDiv<int64_t>(rows, partitions)),
        slices_(std::min(partitions, shards)) {}

  // For a hashed table, which grows: position p is row p / partitions of partition p % partitions.
  // What is counted below is then for each row of the partitions, and there are no ids.
  static Layout Interleaved(int partitions, int shards) {
    Layout layout(partitions, partitions, shards);
    layout.interleaved_ = true;
    return layout;
  }

  int64_t rows() const { return rows_; }
  uint32_t partitions() const { return partitions_.value; }
  uint32_t partition_rows() const { return partition_rows_.value; }
  uint32_t slices() const { return slices_.value; }

  // Any id gives some answer, so that a loop can check the range on the side.
  uint32_t PositionOf(uint32_t id) const {
    const uint32_t row = partitions_.Divide(id);
    return (id - row * partitions()) * partition_rows() + row;
  }

  int64_t IdAt(uint32_t position) const {
    const uint32_t partition = partition_rows_.Divide(position);
    return int64_t{position - partition * partition_rows()} * partitions() + partition;
  }

  Place PlaceOf(uint32_t position) const {
    if (interleaved_) {
      const uint32_t row = partitions_.Divide(position);
      const uint32_t partition = position - row * partitions();
      const uint32_t turn = slices_.Divide(partition);
      const uint32_t slice = partition - turn * slices();
      return {slice, row * Turns(slice) + turn};
    }
    const uint32_t partition = partition_rows_.Divide(position);
    const uint32_t turn = slices_.Divide(partition);
    return {partition - turn * slices(), position - (partition - turn) * partition_rows()};
  }

  uint32_t PositionAt(Place place) const {
    if (interleaved_) {
      const uint32_t turns = Turns(place.slice);
      return place.slot / turns * partitions() + place.slot % turns * slices() + place.slice;
    }
    const uint32_t turn = partition_rows_.Divide(place.slot);
    return place.slot + (turn * slices() + place.slice - turn) * partition_rows();
  }

  // The keys are those of a table that has this one as share `index` of `count`.
  kernels::KeyMap Keys(uint32_t slice, uint32_t index = 0, uint32_t count = 1) const {
    return {partition_rows(), partitions() * count, slice * count + index, slices() * count};
  }

  // Up to one slot in each partition has no id.
  uint32_t Slots(uint32_t slice) const { return Turns(slice) * partition_rows(); }

  int64_t Rows(uint32_t slice) const {
    int64_t rows = 0;
    for (uint32_t partition = slice; partition < partitions(); partition += slices()) {
      rows += kernels::CeilDiv<int64_t>(rows_ - partition, partitions());
    }
    return rows;
  }

 private:
  // Divides 32-bit numbers exactly, by multiplying with a 64-bit reciprocal.
  struct Divisor {
    explicit Divisor(int64_t divisor) : value(divisor), reciprocal(UINT64_MAX / value) {}
    uint32_t Divide(uint32_t n) const { return __uint128_t{reciprocal} * (uint64_t{n} + 1) >> 64; }

    uint32_t value;
    uint64_t reciprocal;
  };

  // The partitions that `slice` has.
  uint32_t Turns(uint32_t slice) const { return slices_.Divide(partitions() - slice - 1) + 1; }

  bool interleaved_ = false;
  int64_t rows_;
  Divisor partitions_;
  Divisor partition_rows_;
  Divisor slices_;
};

}  // namespace embedserve::server
