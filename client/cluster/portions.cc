#include "client/cluster/portions.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "client/cluster/tensors.h"
#include "proto/placement.h"

namespace embedserve {
namespace {

size_t Total(std::span<const Portion* const> portions, auto list) {
  size_t total = 0;
  for (const Portion* portion : portions) total += (portion->*list).size();
  return total;
}

template <class T>
void Join(std::span<const Portion* const> portions, auto list, v1::Tensor& tensor) {
  T* out = Resize<T>(tensor, Total(portions, list));
  for (const Portion* portion : portions) out = std::ranges::copy(portion->*list, out).out;
}

}  // namespace

Portions::Portions(const v1::PlacedTable& table, v1::Pooling pooling)
    : portions_(table.cells_size()) {
  for (int share = 0; Portion & portion : portions_) {
    portion.table = &table;
    portion.share = share++;
    portion.pooling = pooling;
  }
}

template <class Begin>
void Portions::Add(const Ints& ids, int64_t bags, Begin begin, int64_t row, int width) {
  const v1::Table& table = portions_.front().table->definition();
  const auto shares = static_cast<uint32_t>(portions_.size());
  ids.Visit([&](auto all) {
    if (whole()) {
      Portion& portion = portions_.front();
      const size_t had_ids = portion.ids.size();
      const size_t had_bags = portion.rows.size();
      portion.ids.insert(portion.ids.end(), all.begin() + begin(0), all.begin() + begin(bags));
      portion.places.resize(portion.ids.size());
      std::iota(portion.places.begin() + had_ids, portion.places.end(), begin(0));
      portion.lengths.resize(had_bags + bags);
      portion.rows.resize(had_bags + bags);
      for (int64_t bag = 0; bag < bags; ++bag) {
        portion.lengths[had_bags + bag] = begin(bag + 1) - begin(bag);
        portion.rows[had_bags + bag] = row + bag * width;
      }
      return;
    }
    const size_t expected = (begin(bags) - begin(0)) / shares * 5 / 4;
    for (size_t share = 0; share < shares && expected > 0; ++share) {
      portions_[share].ids.reserve(expected);
      portions_[share].places.reserve(expected);
    }
    const bool indexed = table.has_rows();
    for (int64_t bag = 0; bag < bags; ++bag, row += width) {
      for (uint32_t place = begin(bag), end = begin(bag + 1); place < end; ++place) {
        const int64_t id = all[place];
        const auto small = static_cast<uint32_t>(id);
        Portion& portion =
            portions_[indexed ? small % shares : ShareOfKey(id, table.seed(), shares)];
        if (portion.rows.empty() || portion.rows.back() != row) {
          portion.rows.push_back(row);
          portion.lengths.push_back(0);
        }
        ++portion.lengths.back();
        portion.ids.push_back(indexed ? small / shares : id);
        portion.places.push_back(place);
      }
    }
  });
}

Portions::Portions(const v1::PlacedTable& table, const Ints& ids, int width) : Portions(table) {
  Add(ids, ids.size(), std::identity(), 0, width);
}

void Portions::Deal(const Jagged& batch, const Jagged::Section& section, int64_t first,
                    int64_t last, int64_t row) {
  const int64_t rows = batch.Rows(section, first, last);
  const int dim = section.table->dim();
  if (section.pooled() && !batch.offsets.empty()) {
    Add(
        batch.ids, rows, [offsets = &batch.offsets[first]](int64_t i) { return offsets[i]; }, row,
        dim);
  } else {
    Add(batch.ids, rows, [start = batch.Begin(first)](int64_t i) { return start + i; }, row, dim);
  }
}

std::vector<const Portion*> Portions::Needed() const {
  std::vector<const Portion*> needed;
  for (const Portion& portion : portions_) {
    if (!portion.rows.empty()) needed.push_back(&portion);
  }
  if (needed.empty()) needed.push_back(&portions_.front());
  return needed;
}

void PutIds(std::span<const Portion* const> portions, v1::Tensor& ids) {
  const bool narrow = std::ranges::all_of(portions, [](const Portion* portion) {
    const v1::Table& table = portion->table->definition();
    return table.has_rows() && table.rows() <= INT32_MAX;
  });
  narrow ? Join<int32_t>(portions, &Portion::ids, ids)
         : Join<int64_t>(portions, &Portion::ids, ids);
}

void PutBatch(std::span<const Portion* const> portions, std::span<const float> weights,
              v1::Batch& batch) {
  bool all_single = true;
  for (const Portion* portion : portions) {
    v1::Feature& feature = *batch.add_features();
    feature.set_table(ShareName(*portion->table));
    feature.set_pooling(portion->pooling);
    feature.set_bags(std::ssize(portion->lengths));
    all_single = all_single && std::ranges::count(portion->lengths, 1) == feature.bags();
  }
  PutIds(portions, *batch.mutable_ids());
  if (!all_single) Join<int32_t>(portions, &Portion::lengths, *batch.mutable_lengths());
  if (weights.empty()) return;
  auto* out = Resize<float>(*batch.mutable_weights(), Total(portions, &Portion::places));
  for (const Portion* portion : portions) {
    for (const uint32_t place : portion->places) *out++ = weights[place];
  }
}

absl::Status PutRows(std::span<const Portion* const> portions, const TensorView& values,
                     WireMessage& request, int field, int width) {
  const size_t element = ElementSize(values.dtype);
  const auto row_bytes = [&](const Portion* portion) {
    return element * (width > 0 ? width : portion->table->definition().dim());
  };
  size_t bytes = 0;
  for (const Portion* portion : portions) bytes += portion->rows.size() * row_bytes(portion);
  ASSIGN_OR_RETURN(const std::shared_ptr<void> buffer, AllocateBuffer(bytes));
  auto* out = static_cast<char*>(buffer.get());
  for (const Portion* portion : portions) {
    const size_t size = row_bytes(portion);
    for (const uint32_t row : portion->rows) {
      out = std::copy_n(static_cast<const char*>(values.data) + row * element, size, out);
    }
  }
  v1::Tensor header;
  header.set_dtype(values.dtype);
  request.AddTensor(field, header, buffer.get(), bytes, buffer);
  return absl::OkStatus();
}

}  // namespace embedserve
