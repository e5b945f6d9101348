#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/table.pb.h"
#include "kernels/device.h"
#include "server/tables/arena.h"
#include "server/tables/layout.h"
#include "server/tables/shards.h"
#include "server/tables/values.h"

namespace embedserve::server {

// A tree of sampling weights that owns its memory.
struct SamplingWeights {
  kernels::WeightTree tree;
  kernels::Memory memory;
};

// The arrays of a table. The numbers are stored in snapshots.
enum class Plane : uint8_t { kRows = 0, kState = 1, kWeights = 2 };

inline int64_t RowBytes(const kernels::TableView& view) {
  return int64_t{view.dim} * kernels::SizeOf(view.dtype);
}

// One table and its memory. A request holds a handle, so a drop never frees rows that are in use.
// The shape is immutable; the rows and `progress` are guarded by Catalog::contents().
class Table {
 public:
  // The partitions on one shard.
  struct Slice {
    int shard;
    int device;
    kernels::TableView view;
    kernels::Memory memory;
  };

  // A part of a plane as plain rows, which reading and writing leave as they are.
  struct Store {
    int device;
    kernels::TableView view;
  };

  struct Progress {
    int64_t step = 0;
    int64_t saturated = 0;
    bool written = false;                    // It holds more than its definition does.
    std::optional<SamplingWeights> weights;  // By position, on home_device().
  };

  // Takes the memory for a completed definition, starting on the least loaded shard from which it
  // fits. `load` has each shard's bytes. The rows are not yet initialised.
  static absl::StatusOr<std::shared_ptr<Table>> Allocate(v1::Table definition, const Shards& shards,
                                                         std::span<const int64_t> load);

  absl::Status Initialize(const Lanes& lanes);
  // Weights of zero, in the table's shape.
  absl::StatusOr<SamplingWeights> NewWeights(const Shards& shards, const Lanes& lanes) const;

  const v1::Table& definition() const { return definition_; }
  int dim() const { return definition_.dim(); }
  int state_width() const { return slices_.front().view.state_width; }
  const Layout& layout() const { return layout_; }
  std::span<const Slice> slices() const { return slices_; }
  // One for each slice; but one for all the weights, and none for a plane that the table lacks.
  std::vector<Store> Stores(Plane plane) const;
  int64_t Bytes() const;
  // Adds the memory for rows and optimizer state to each shard's.
  void AddBytesTo(std::span<int64_t> load) const;
  int home_device() const { return slices_.front().device; }
  // The padding row's position, or kNone.
  uint32_t padding() const { return padding_; }

  // `status`, saying which table it is about.
  absl::Status About(const absl::Status& status) const;

  // The positions of ids [first, last). An error names the first id that is not in the table.
  absl::StatusOr<std::span<uint32_t>> Locate(const Ints& ids, int64_t first, int64_t last,
                                             absl::string_view field, Arena& arena) const;
  absl::StatusOr<std::span<uint32_t>> Locate(const v1::Tensor& ids, absl::string_view field,
                                             Arena& arena) const;

  v1::TableInfo Describe(const Shards& shards) const;

  Progress progress;
  // The step with the pushes that are logged but not yet applied. Only mutations use it.
  int64_t ordered_steps = 0;
  // Whether `progress` has weights, for those who do not hold its lock.
  std::atomic<bool> weighted = false;

 private:
  Table(v1::Table definition, int shards);

  int64_t StateOffset(uint32_t slice) const;
  int64_t Bytes(uint32_t slice) const;
  absl::Status CheckFits(const Shards& shards, int first_shard) const;

  v1::Table definition_;
  Layout layout_;
  uint32_t padding_;
  std::vector<Slice> slices_;
};

using TableHandle = std::shared_ptr<Table>;

// Bytes for the weights of `tree` and for its sums.
size_t TreeBytes(const kernels::WeightTree& tree);
// Points `tree` at that many bytes.
void PlaceTree(kernels::WeightTree& tree, std::byte* memory);

}  // namespace embedserve::server
