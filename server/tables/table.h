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
#include "proto/arena.h"
#include "proto/checks.h"
#include "server/tables/hashed/directory.h"
#include "server/tables/layout.h"
#include "server/tables/shards.h"
#include "server/tables/values.h"

namespace embedserve::server {

class Catalog;

// A tree of sampling weights that owns its memory.
struct SamplingWeights {
  kernels::WeightTree tree;
  kernels::Memory memory;
};

// The arrays of a table. The numbers are stored in snapshots.
enum class Plane : uint8_t { kRows = 0, kState = 1, kWeights = 2, kKeys = 3, kSightings = 4 };

// What a row that is new to a table holds.
enum class FirstValue : uint8_t { kInitial, kZeros };

// The checked ids of a request, which point into it and into its arena.
struct Ids {
  // In a hashed table these are known only after Table::Resolve, and are kNone for absent keys.
  std::span<uint32_t> positions;
  std::span<const int64_t> keys;  // Only in a hashed table.
};

// One table and its memory. A request holds a handle, so a drop never frees rows that are in use.
//
// The definition, the layout and the slices' devices are immutable. The rows, where they are, the
// directory and `progress` are guarded by Catalog::contents(); the write whose turn it is may read
// them without it.
class Table {
 public:
  // The partitions on one shard.
  struct Slice {
    int shard;
    int device;
    std::unique_ptr<kernels::Rows> rows;
  };

  struct Progress {
    int64_t step = 0;
    int64_t saturated = 0;
    int64_t evicted = 0;
    bool written = false;                    // It holds more than its definition does.
    std::optional<SamplingWeights> weights;  // By position, on home_device().
  };

  // Takes the memory for a completed definition. `load` has each shard's bytes. An indexed table's
  // rows are not yet initialised, and a hashed one starts with `partition_rows` vacant rows.
  static absl::StatusOr<std::shared_ptr<Table>> Allocate(v1::Table definition, const Shards& shards,
                                                         std::span<const int64_t> load,
                                                         uint32_t partition_rows = 1);

  absl::Status Initialize(const Lanes& lanes, FirstValue start = FirstValue::kInitial);
  // Gives all of a slice's rows their start, unless slots and keys are added to it.
  kernels::FillJob FillOf(uint32_t slice, FirstValue start) const;
  // A tree in the table's shape with these weights, by position, or else with zeros.
  absl::StatusOr<SamplingWeights> NewWeights(const Shards& shards, const Lanes& lanes,
                                             const float* weights = nullptr) const;
  // All of its weights. It takes the catalog's locks itself.
  absl::StatusOr<std::vector<float>> ReadWeights(const Catalog& catalog, const Lanes& lanes) const;

  const v1::Table& definition() const { return definition_; }
  bool hashed() const { return directory_ != nullptr; }
  int dim() const { return shape_.dim; }
  int state_width() const { return shape_.state_width; }
  // What its slices' views have in common.
  const kernels::TableView& shape() const { return shape_; }
  const Layout& layout() const { return layout_; }
  std::span<const Slice> slices() const { return slices_; }
  int home_device() const { return slices_.front().device; }
  kernels::TableView View(uint32_t slice) const;

  // Of rows and optimizer state. These two are thread-safe.
  int64_t Bytes() const;
  void AddBytesTo(std::span<int64_t> load) const;

  // `status`, saying which table it is about.
  absl::Status About(const absl::Status& status) const;
  // Fails if it requires a GPU and had to be loaded without one.
  const absl::Status& CheckDevices() const { return placement_; }

  // Ids [first, last). An error names the first one that is outside an indexed table.
  absl::StatusOr<Ids> ParseIds(const Ints& ids, int64_t first, int64_t last,
                               absl::string_view field, Arena& arena) const;
  absl::StatusOr<Ids> ParseIds(const v1::Tensor& ids, absl::string_view field, Arena& arena) const;
  void Resolve(const Ids& ids) const {
    if (hashed()) directory_->Find(ids.keys, ids.positions.data());
  }
  // NOT_FOUND for the key at this place in `field`.
  absl::Status Missing(absl::string_view field, int64_t index, int64_t key) const;

  bool IsPadding(int64_t id) const { return embedserve::IsPadding(definition_, id); }
  // The padding row's position, or kNone.
  uint32_t padding() const;

  // How many positions there are, and how many of them hold rows.
  uint32_t extent() const { return layout_.partitions() * partition_rows(); }
  int64_t size() const { return hashed() ? directory_->size() : layout_.rows(); }
  // Each row has a rank below size(), which does not depend on the shards.
  uint32_t RankAt(uint32_t position) const {
    return hashed() ? directory_->live().Rank(position) : layout_.IdAt(position);
  }
  uint32_t PositionOfRank(uint32_t rank) const {
    return hashed() ? directory_->live().Select(rank) : layout_.PositionOf(rank);
  }
  int64_t IdAt(uint32_t position) const {
    return hashed() ? directory_->entries()[position].key : layout_.IdAt(position);
  }

  // Whether the slot has been filled, and has not been written by a write later than `stamp`. In an
  // indexed table all have.
  bool Holds(Layout::Place place, int64_t stamp = INT64_MAX) const {
    if (!hashed()) return true;
    const int64_t written = directory_->entries()[layout_.PositionAt(place)].stamp;
    return written != 0 && written <= stamp;
  }

  // These four are for hashed tables.
  Directory& directory() const { return *directory_; }
  // The most that Grow would take from the host's budget, old and new index together.
  int64_t HostBytesToGrow(int64_t partition_rows, const Shards& shards) const;
  // Makes each partition this long, beside readers. No write may be under way.
  absl::Status Grow(uint32_t partition_rows, const Catalog& catalog, const Lanes& lanes);
  // Drops the keys at these distinct positions, and their sampling weights.
  absl::Status Vacate(std::span<const uint32_t> positions, const Lanes& lanes);

  v1::TableInfo Describe(const Shards& shards) const;
  // For the log: its name, its shape and where it lives.
  std::string Summary(const Shards& shards) const;

  Progress progress;
  // The step with the pushes that are logged but not yet applied. Only mutations use it.
  int64_t ordered_steps = 0;
  // Whether `progress` has weights, for those who do not hold its lock.
  std::atomic<bool> weighted = false;

 private:
  Table(v1::Table definition, int shards);

  uint32_t partition_rows() const {
    return hashed() ? directory_->partition_rows() : layout_.partition_rows();
  }
  uint32_t Slots(uint32_t slice) const {
    return layout_.Slots(slice) * (hashed() ? directory_->partition_rows() : 1);
  }
  absl::Status TakeMemory(const Shards& shards, std::span<const int> choices,
                          std::span<const int64_t> load, uint32_t partition_rows);
  absl::StatusOr<SamplingWeights> BuildWeights(kernels::WeightTree tree, const float* weights,
                                               const Shards& shards, const Lanes& lanes) const;

  v1::Table definition_;
  Layout layout_;
  kernels::TableView shape_;
  std::vector<Slice> slices_;
  std::unique_ptr<Directory> directory_;
  absl::Status placement_;
};

using TableHandle = std::shared_ptr<Table>;

// Fails if the table would require a GPU, and the shards have none.
absl::Status CheckGpuDemand(const v1::Table& definition, const Shards& shards);

// What a completed definition says of each row.
kernels::TableView ShapeOf(const v1::Table& definition);

// All the memory of such a table. `partition_rows` counts only for a hashed one.
int64_t Footprint(const v1::Table& definition, int64_t partition_rows, bool weighted);

// The weights of `tree`, as a table of dim 1.
kernels::TableView WeightsAsRows(const kernels::WeightTree& tree);
// Bytes for the weights of `tree` and for its sums.
size_t TreeBytes(const kernels::WeightTree& tree);
// Points `tree` at that many bytes.
void PlaceTree(kernels::WeightTree& tree, std::byte* memory);

}  // namespace embedserve::server
