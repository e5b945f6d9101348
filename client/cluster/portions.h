// Deals a request's ids to the shares of their tables.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "embedserve/v1/cluster.pb.h"
#include "embedserve/v1/service.pb.h"
#include "proto/jagged.h"
#include "proto/wire.h"

namespace embedserve {

// The bags that one share has ids in, with just those ids, all in the order of the request.
struct Portion {
  template <class T>
  using List = absl::InlinedVector<T, 8>;  // A small request has a hundred portions.

  int cell() const { return table->cells(share); }
  // The table's id for one of the share's.
  int64_t WholeId(int64_t id) const {
    return table->definition().has_rows() ? id * table->cells_size() + share : id;
  }

  const v1::PlacedTable* table;
  int share;
  v1::Pooling pooling;    // What to ask of the share.
  List<int64_t> ids;      // As the share has them.
  List<uint32_t> places;  // Of each id, among the request's.
  List<int32_t> lengths;
  List<uint32_t> rows;  // For each bag, where its row starts among the values.
};

// One for each of a table's shares. A whole table's has the empty bags too.
class Portions {
 public:
  explicit Portions(const v1::PlacedTable& table, v1::Pooling pooling = v1::POOLING_SUM);

  // With each id as a bag, whose rows are `width` apart.
  Portions(const v1::PlacedTable& table, const Ints& ids, int width = 1);

  // Adds a bag for each reply row of the section's bags [first, last). Those rows start at `row`.
  void Deal(const Jagged& batch, const Jagged::Section& section, int64_t first, int64_t last,
            int64_t row);

  bool whole() const { return portions_.size() == 1; }
  std::span<const Portion> all() const { return portions_; }
  // Those with bags; or else the first, so that some cell vouches for the table.
  std::vector<const Portion*> Needed() const;

 private:
  template <class Begin>
  void Add(const Ints& ids, int64_t bags, Begin begin, int64_t row, int width);

  std::vector<Portion> portions_;
};

// The portions that each cell gets.
using ByCell = std::map<int, std::vector<const Portion*>>;

// Each of these fills in a part of a cell's call from its portions, one after another.
void PutIds(std::span<const Portion* const> portions, v1::Tensor& ids);
// `weights` has one for each of the request's ids, or is empty.
void PutBatch(std::span<const Portion* const> portions, std::span<const float> weights,
              v1::Batch& batch);
// Adds each bag's row of `values`, which has `width` of them, or by default its table's dim.
absl::Status PutRows(std::span<const Portion* const> portions, const TensorView& values,
                     WireMessage& request, int field, int width = 0);

}  // namespace embedserve
