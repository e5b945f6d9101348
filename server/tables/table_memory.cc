// The parts of Table that take, fill and grow its memory.
#include <algorithm>
#include <numeric>
#include <utility>

#include "proto/status.h"
#include "server/tables/catalog.h"
#include "server/tables/definition.h"
#include "server/tables/optimizer.h"
#include "server/tables/table.h"

namespace embedserve::server {
namespace {

// The shards that a table may use.
std::vector<int> Choices(const v1::Table& definition, const Shards& shards) {
  std::vector<int> choices(shards.size());
  std::iota(choices.begin(), choices.end(), 0);
  if (definition.require_gpu() && shards.has_gpu()) {
    std::erase_if(choices, [&](int i) { return !shards.device(shards.DeviceOf(i)).is_gpu(); });
  }
  return choices;
}

// The choice to deal slices of these sizes from: the least loaded with which they fit, if any.
size_t FirstChoice(std::span<const int64_t> bytes, std::span<const int> choices,
                   std::span<const int64_t> load, const Shards& shards) {
  std::vector<size_t> firsts(choices.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  std::ranges::stable_sort(firsts, {}, [&](size_t first) { return load[choices[first]]; });
  const auto fits = [&](size_t first) {
    std::vector<int64_t> needed(shards.device_count());
    for (size_t i = 0; i < bytes.size(); ++i) {
      const int device = shards.DeviceOf(choices[(first + i) % choices.size()]);
      needed[device] += bytes[i];
      if (needed[device] > shards.device(device).FreeBytes()) return false;
    }
    return true;
  };
  const auto found = firsts.size() > 1 ? std::ranges::find_if(firsts, fits) : firsts.end();
  return found == firsts.end() ? firsts.front() : *found;
}

}  // namespace

absl::Status CheckGpuDemand(const v1::Table& definition, const Shards& shards) {
  if (!definition.require_gpu() || shards.has_gpu()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "table ", Quoted(definition.name()), ": it has require_gpu, but the server is using no GPU"));
}

kernels::TableView ShapeOf(const v1::Table& definition) {
  const int dim = definition.dim();
  kernels::TableView shape;
  shape.dim = dim;
  shape.state_width = kernels::StateWidth(OptimizerAt(definition.optimizer(), 1), dim);
  shape.dtype = *ParseStorageDtype(definition.dtype());
  shape.seed = definition.seed();
  if (definition.has_max_norm()) shape.max_norm = static_cast<float>(definition.max_norm());
  return shape;
}

Table::Table(v1::Table definition, int shards)
    : definition_(std::move(definition)),
      layout_(definition_.has_rows() ? Layout(definition_.rows(), definition_.partitions(), shards)
                                     : Layout::Interleaved(definition_.partitions(), shards)),
      shape_(ShapeOf(definition_)) {}

absl::StatusOr<TableHandle> Table::Allocate(v1::Table definition, const Shards& shards,
                                            std::span<const int64_t> load,
                                            uint32_t partition_rows) {
  const std::vector<int> choices = Choices(definition, shards);
  TableHandle table(new Table(std::move(definition), static_cast<int>(choices.size())));
  table->placement_ = CheckGpuDemand(table->definition_, shards);
  RETURN_IF_ERROR(table->About(table->TakeMemory(shards, choices, load, partition_rows)));
  return table;
}

absl::Status Table::TakeMemory(const Shards& shards, std::span<const int> choices,
                               std::span<const int64_t> load, uint32_t partition_rows) {
  if (!definition_.has_rows()) {
    directory_ =
        std::make_unique<Directory>(layout_.partitions(), definition_.seed(), shards.host_budget());
    RETURN_IF_ERROR(directory_->sightings.Allocate(definition_.admission_keys()));
    absl::Mutex no_users;
    RETURN_IF_ERROR(directory_->Grow(partition_rows, no_users));
  }
  std::vector<int64_t> bytes(layout_.slices());
  for (uint32_t slice = 0; slice < bytes.size(); ++slice) {
    bytes[slice] = Slots(slice) * (shape_.RowBytes() + shape_.StateBytes());
  }
  const v1::Share& share = definition_.share();
  const size_t first = FirstChoice(bytes, choices, load, shards);
  const std::optional<double> gpu_share =
      definition_.has_gpu_share() ? std::optional(definition_.gpu_share()) : std::nullopt;
  for (uint32_t slice = 0; slice < bytes.size(); ++slice) {
    const int shard = choices[(first + slice) % choices.size()];
    const int device = shards.DeviceOf(shard);
    kernels::TableView shape = shape_;
    shape.slots = Slots(slice);
    if (!hashed()) shape.keys = layout_.Keys(slice, share.index(), std::max(share.count(), 1));
    ASSIGN_OR_RETURN(auto rows, shards.device(device).NewRows(shape, gpu_share));
    slices_.push_back({shard, device, std::move(rows)});
  }
  return absl::OkStatus();
}

kernels::FillJob Table::FillOf(uint32_t slice, FirstValue start) const {
  return {View(slice),
          start == FirstValue::kInitial ? ToKernel(definition_.initializer())
                                        : kernels::Initializer{.normal = false, .scale = 0},
          InitialState(definition_.optimizer())};
}

absl::Status Table::Initialize(const Lanes& lanes, FirstValue start) {
  if (hashed()) return absl::OkStatus();
  std::vector<kernels::FillJob> fills;
  fills.reserve(slices_.size());
  for (uint32_t slice = 0; slice < slices_.size(); ++slice) {
    lanes[slices_[slice].device].Fill({&fills.emplace_back(FillOf(slice, start)), 1});
  }
  if (padding() == kernels::kNone) return lanes.Wait();

  const Layout::Place place = layout_.PlaceOf(padding());
  const std::vector<float> zeros(dim());
  int64_t saturated = 0;
  const kernels::WriteJob clear{View(place.slice), {&place.slot, 1}, zeros.data(), &saturated};
  lanes[slices_[place.slice].device].Write({&clear, 1});
  return lanes.Wait();
}

// A hashed table's tree is one run. Zeros added at its end change no sum and no draw.
absl::StatusOr<SamplingWeights> Table::NewWeights(const Shards& shards, const Lanes& lanes,
                                                  const float* weights) const {
  const uint32_t parts = hashed() ? 1 : layout_.partitions();
  return BuildWeights({.parts = parts, .part_size = extent() / parts}, weights, shards, lanes);
}

absl::StatusOr<SamplingWeights> Table::BuildWeights(kernels::WeightTree tree, const float* weights,
                                                    const Shards& shards,
                                                    const Lanes& lanes) const {
  absl::StatusOr<kernels::Memory> memory = shards.device(home_device()).Allocate(TreeBytes(tree));
  RETURN_IF_ERROR(Prefixed(memory.status(), "sampling weights: "));
  PlaceTree(tree, memory->get());
  const kernels::BuildJob build{tree, weights};
  lanes[home_device()].Build({&build, 1});
  RETURN_IF_ERROR(lanes.Wait());
  return SamplingWeights{tree, *std::move(memory)};
}

absl::StatusOr<std::vector<float>> Table::ReadWeights(const Catalog& catalog,
                                                      const Lanes& lanes) const {
  constexpr uint32_t kAtOnce = 1 << 16;
  std::vector<float> weights(extent());
  std::vector<uint32_t> positions;
  for (size_t first = 0; first < weights.size(); first += kAtOnce) {
    positions.resize(std::min<size_t>(kAtOnce, weights.size() - first));
    std::iota(positions.begin(), positions.end(), first);
    const absl::ReaderMutexLock contents(&catalog.contents());
    const absl::ReaderMutexLock unmasked(&catalog.masks());
    const kernels::CopyJob copy{WeightsAsRows(progress.weights->tree), positions,
                                reinterpret_cast<std::byte*>(&weights[first])};
    lanes[home_device()].CopyOut(copy);
    RETURN_IF_ERROR(lanes.Wait());
  }
  return weights;
}

int64_t Table::HostBytesToGrow(int64_t partition_rows, const Shards& shards) const {
  const int64_t more = partition_rows - directory_->partition_rows();
  if (more <= 0) return 0;
  const bool tree_on_host = weighted && !shards.device(home_device()).is_gpu();
  const int64_t capacity = partition_rows * layout_.partitions();
  int64_t bytes = directory_->BytesToGrow(partition_rows);
  if (tree_on_host)
    bytes += static_cast<int64_t>(TreeBytes({.part_size = static_cast<uint32_t>(capacity)}));
  for (uint32_t slice = 0; slice < slices_.size(); ++slice) {
    const kernels::Device& device = shards.device(slices_[slice].device);
    const int64_t rows = more * layout_.Slots(slice) * (shape_.RowBytes() + shape_.StateBytes());
    bytes += device.is_gpu() ? std::max<int64_t>(rows - device.FreeBytes(), 0) : rows;
  }
  return bytes;
}

// The directory comes last, as its size is the table's. The others may be left larger.
absl::Status Table::Grow(uint32_t partition_rows, const Catalog& catalog, const Lanes& lanes) {
  if (partition_rows <= directory_->partition_rows()) return absl::OkStatus();
  for (uint32_t slice = 0; slice < slices_.size(); ++slice) {
    kernels::Rows& rows = *slices_[slice].rows;
    const uint32_t slots = layout_.Slots(slice) * partition_rows;
    if (slots > rows.view().slots) RETURN_IF_ERROR(rows.Grow(slots, catalog.contents()));
  }
  if (progress.weights) {
    ASSIGN_OR_RETURN(std::vector<float> weights, ReadWeights(catalog, lanes));
    const uint32_t size = partition_rows * layout_.partitions();
    weights.resize(size);
    ASSIGN_OR_RETURN(SamplingWeights larger,
                     BuildWeights({.part_size = size}, weights.data(), catalog.shards(), lanes));
    const absl::MutexLock lock(&catalog.contents());
    std::swap(*progress.weights, larger);
  }
  return directory_->Grow(partition_rows, catalog.contents());
}

int64_t Footprint(const v1::Table& definition, int64_t partition_rows, bool weighted) {
  const kernels::TableView shape = ShapeOf(definition);
  const int64_t rows =
      definition.has_rows() ? definition.rows() : partition_rows * definition.partitions();
  int64_t bytes = rows * (shape.RowBytes() + shape.StateBytes());
  if (weighted)
    bytes += static_cast<int64_t>(TreeBytes({.part_size = static_cast<uint32_t>(rows)}));
  if (definition.has_rows()) return bytes;
  return bytes + rows * int64_t{sizeof(KeyEntry)} + KeyIndex::BytesFor(rows) +
         4 * definition.admission_keys();
}

kernels::TableView WeightsAsRows(const kernels::WeightTree& tree) {
  kernels::TableView view;
  view.rows = tree.weights;
  view.slots = tree.size();
  view.dim = 1;
  return view;
}

size_t TreeBytes(const kernels::WeightTree& tree) {
  return tree.SumCount() * sizeof(double) + kernels::CeilDiv<size_t>(tree.size(), 16) * 64;
}

void PlaceTree(kernels::WeightTree& tree, std::byte* memory) {
  tree.sums = reinterpret_cast<double*>(memory);
  tree.weights = reinterpret_cast<float*>(tree.sums + tree.SumCount());
}

}  // namespace embedserve::server
