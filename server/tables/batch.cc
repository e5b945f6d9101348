#include "server/tables/batch.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "proto/status.h"
#include "server/tables/values.h"

namespace embedserve::server {
namespace {

kernels::Pooling ToKernel(v1::Pooling pooling) {
  using enum kernels::Pooling;
  constexpr kernels::Pooling kInOrder[] = {kNone, kSum, kMean, kMax};
  return kInOrder[pooling];
}

absl::Status Cut(const Jagged& batch, const Jagged::Section& section, Feature& feature,
                 Arena& arena) {
  const int64_t from = batch.Begin(section.first);
  feature.pooling = ToKernel(section.pooling);
  ASSIGN_OR_RETURN(feature.ids, feature.table->ParseIds(batch.ids, from, batch.Begin(section.last),
                                                        "ids", arena));
  feature.bags = {
      feature.ids.positions, {}, batch.weights.empty() ? nullptr : batch.weights.data() + from};
  if (batch.offsets.empty()) return absl::OkStatus();
  const std::span<uint32_t> own = arena.New<uint32_t>(section.last - section.first + 1);
  std::ranges::transform(batch.offsets.subspan(section.first, own.size()), own.begin(),
                         [from](uint32_t offset) { return offset - from; });
  feature.bags.offsets = own;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Batch> Batch::Parse(const v1::Batch& batch, const Catalog& catalog, Arena& arena) {
  const std::shared_ptr<const TableNames> names = catalog.Names();
  Batch parsed;
  const auto find = [&](absl::string_view name) -> absl::StatusOr<const v1::Table*> {
    ASSIGN_OR_RETURN(TableHandle table, names->Find(name));
    parsed.features.reserve(batch.features_size());
    return &parsed.features.emplace_back(std::move(table)).table->definition();
  };
  RETURN_IF_ERROR(parsed.Jagged::Parse(batch, find, arena, ThreadsOf(catalog.shards())));
  for (size_t i = 0; i < parsed.features.size(); ++i) {
    RETURN_IF_ERROR(Cut(parsed, parsed.sections[i], parsed.features[i], arena));
  }
  return parsed;
}

}  // namespace embedserve::server
