#include "server/tables/gradients.h"

#include <algorithm>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {
namespace {

// Each id of a mean gets an equal share of its bag's gradient.
const float* MeanWeights(const Bags& bags, Arena& arena) {
  const std::span<float> weights = arena.New<float>(bags.slots.size());
  for (size_t bag = 0; bag < bags.size(); ++bag) {
    const auto shares = weights.subspan(bags.Begin(bag), bags.Begin(bag + 1) - bags.Begin(bag));
    if (!shares.empty()) std::ranges::fill(shares, 1.0F / static_cast<float>(shares.size()));
  }
  return weights.data();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Gradients>> Gradients::Parse(
    std::shared_ptr<const v1::PushRequest> request, const Catalog& catalog) {
  auto parsed = std::make_shared<Gradients>();
  Batch& batch = parsed->batch_;
  ASSIGN_OR_RETURN(batch, Batch::Parse(request->batch(), catalog, parsed->arena_));
  for (const Feature& feature : batch.features) {
    const auto [places, keys] = feature.ids;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      places[i] = feature.table->IsPadding(keys[i]) ? kernels::kNone : i;
    }
  }
  ASSIGN_OR_RETURN(
      const std::span<const float> values,
      ParseGradients(request->gradients(), batch, parsed->arena_, ThreadsOf(catalog.shards())));

  const float* gradients = values.data();
  if (batch.select) {
    parsed->AddSelected(*batch.select, gradients);
  } else {
    for (const Feature& feature : batch.features) gradients = parsed->Add(feature, gradients);
  }
  parsed->request_ = std::move(request);
  return parsed;
}

void Gradients::AddSelected(std::span<const Selection> select, const float* gradients) {
  std::vector<uint32_t> run;  // Neighbouring selections from one feature.
  for (size_t i = 0; i < select.size(); ++i) {
    run.push_back(select[i].bag);
    if (i + 1 < select.size() && select[i + 1].feature == select[i].feature) continue;
    const Feature& feature = batch_.features[select[i].feature];
    gradients = Add({feature.table, feature.pooling, Pick(feature.bags, run, arena_), feature.ids},
                    gradients);
    run.clear();
  }
}

const float* Gradients::Add(const Feature& feature, const float* gradients) {
  Table& table = *feature.table;
  Bags bags = feature.ByRow();
  if (table.definition().has_padding_idx()) {
    bags = Without(bags, table.hashed() ? kernels::kNone : table.padding(), arena_);
  }
  if (feature.pooling == kernels::Pooling::kMean) bags.weights = MeanWeights(bags, arena_);
  const std::span<const Bags> slices =
      table.hashed() ? std::span(&bags, 1) : BySlice(bags, table.layout(), arena_);
  for (uint32_t slice = 0; slice < slices.size(); ++slice) {
    if (slices[slice].slots.empty()) continue;
    parts_.push_back({&table, slice, {slices[slice], gradients}, feature.ids.keys});
  }
  return gradients + feature.Rows() * table.dim();
}

}  // namespace embedserve::server
