#include "server/tables/lookup.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "proto/status.h"
#include "server/metrics/metrics.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Lookup>> Lookup::Prepare(const v1::LookupRequest& request,
                                                        const Catalog& catalog) {
  auto lookup = std::make_unique<Lookup>();
  Batch& batch = lookup->batch_;
  ASSIGN_OR_RETURN(batch, Batch::Parse(request.batch(), catalog, lookup->arena_));
  ASSIGN_OR_RETURN(lookup->form_, LookupForm::Of(request, batch));
  ASSIGN_OR_RETURN(lookup->dtype_, ParseRowDtype(request.dtype()));
  lookup->result_.packed = lookup->form_.packed;
  lookup->miss_ = request.miss();
  for (const Feature& feature : batch.features) RETURN_IF_ERROR(feature.table->CheckDevices());
  if (!batch.hashed) lookup->Plan();  // Where keys are is known only when the lookup runs.
  return lookup;
}

void Lookup::Plan() {
  fetches_.reserve(batch_.features.size());
  if (batch_.select) return PlanSelected(*batch_.select);
  for (const Feature& feature : batch_.features) Plan(feature);
}

void Lookup::Plan(const Feature& feature) {
  fetches_.emplace_back(*feature.table, Fetch::Source::kServed, feature.pooling, feature.ByRow(),
                        arena_);
}

void Lookup::PlanSelected(std::span<const Selection> select) {
  for (const Feature& feature : batch_.features) {
    std::ranges::fill(fetched_at_.emplace_back(arena_.New<uint32_t>(feature.bags.size())),
                      kernels::kNone);
  }
  for (const Selection& selection : select) fetched_at_[selection.feature][selection.bag] = 0;
  int64_t values = 0;
  std::vector<uint32_t> wanted;
  for (size_t i = 0; i < batch_.features.size(); ++i) {
    const Feature& feature = batch_.features[i];
    wanted.clear();
    for (uint32_t bag = 0; bag < feature.bags.size(); ++bag) {
      if (fetched_at_[i][bag] == kernels::kNone) continue;
      wanted.push_back(bag);
      fetched_at_[i][bag] = values;
      values += feature.RowsOf(bag) * feature.table->dim();
    }
    Plan({feature.table, feature.pooling, Pick(feature.bags, wanted, arena_)});
  }
}

int64_t Lookup::bytes() const {
  auto bytes = static_cast<int64_t>(arena_.bytes()) + value_bytes();
  for (const Fetch& fetch : fetches_) bytes += fetch.scratch_bytes();
  if (!batch_.hashed) return bytes;
  for (const Feature& feature : batch_.features) {  // The most that is not yet planned.
    const Table& table = *feature.table;
    const int64_t ids = std::ssize(feature.bags.slots);
    const int64_t slices = table.layout().slices();
    if (slices > 1) bytes += std::min(ids, feature.Rows() * slices) * table.dim() * 4;
  }
  return bytes;
}

int64_t Lookup::work() const {
  int64_t work = value_bytes();
  for (const Feature& feature : batch_.features) {
    work += std::ssize(feature.bags.slots) * (64 + feature.table->dim() * int64_t{sizeof(float)});
  }
  return work;
}

absl::StatusOr<Read::State> Lookup::Advance(const Round& round) {
  if (result_.values.data == nullptr) {
    if (batch_.hashed) {
      RETURN_IF_ERROR(FindKeys(round));
      Plan();
    }
    RETURN_IF_ERROR(Start(round));
    return State::kWaiting;
  }
  for (const Fetch& fetch : fetches_) fetch.Finish();
  if (batch_.select) CopySelected(*batch_.select);
  if (form_.lengths) {
    ASSIGN_OR_RETURN(result_.lengths,
                     Array::Allocate(round.shards.host(), v1::DTYPE_INT32, {*form_.lengths}));
    WriteLengths(batch_, result_.lengths.As<int32_t>().data());
  }
  return State::kDone;
}

absl::Status Lookup::FindKeys(const Round& round) {
  constexpr size_t kChunk = 4096;
  size_t count = 0;
  struct Chunk {
    const Table* table;
    Ids ids;
    size_t first;  // Among all of the batch's ids.
  };
  std::vector<Chunk> chunks;
  chunks.reserve(batch_.features.size());
  for (const auto& [table, pooling, bags, ids] : batch_.features) {
    for (size_t first = 0; first < ids.keys.size(); first += kChunk) {
      const size_t size = std::min(kChunk, ids.keys.size() - first);
      chunks.push_back({table.get(),
                        {ids.positions.subspan(first, size), ids.keys.subspan(first, size)},
                        count + first});
    }
    count += bags.slots.size();
  }
  ASSIGN_OR_RETURN(result_.found, Array::Allocate(round.shards.host(), v1::DTYPE_BOOL,
                                                  {static_cast<int64_t>(count)}));
  const std::span<uint8_t> found = result_.found.As<uint8_t>();
  std::ranges::fill(found, 1);
  std::atomic<bool> any_missing = false;
  round.shards.Share(chunks.size(), count, [&](size_t i) {
    const auto& [table, ids, first] = chunks[i];
    table->Resolve(ids);
    const int64_t missing = std::ranges::count(ids.positions, kernels::kNone);
    if (missing == 0) return;
    metrics::CountMisses(table->definition().name(), missing);
    any_missing = true;
    std::ranges::transform(ids.positions, &found[first],
                           [](uint32_t position) { return position != kernels::kNone; });
  });
  return any_missing ? StandIn(round) : absl::OkStatus();
}

absl::Status Lookup::StandIn(const Round& round) {
  stand_ins_.resize(batch_.features.size());
  int64_t first = 0;
  for (size_t index = 0; index < stand_ins_.size(); ++index) {
    const auto& [table, pooling, bags, ids] = batch_.features[index];
    for (int64_t i = 0; miss_ == v1::MISS_ERROR && i < std::ssize(ids.keys); ++i) {
      if (ids.positions[i] != kernels::kNone || table->IsPadding(ids.keys[i])) continue;
      return table->Missing("ids", first + i, ids.keys[i]);
    }
    first += std::ssize(bags.slots);
    const bool initial = miss_ == v1::MISS_INITIAL && table->definition().has_optimizer();
    if (!table->hashed() || (!initial && pooling == kernels::Pooling::kNone)) continue;
    RETURN_IF_ERROR(stand_ins_[index].Make(
        *table, ids, initial ? FirstValue::kInitial : FirstValue::kZeros, round));
  }
  return absl::OkStatus();
}

absl::Status Lookup::Start(const Round& round) {
  kernels::Device& host = round.shards.host();
  if (into_ == nullptr) {
    ASSIGN_OR_RETURN(into_, host.AllocateHost(value_bytes()));
  }
  result_.values = {form_.dtype, std::move(form_.shape), into_};
  fetched_ = result_.values.data;
  if (batch_.select) {
    int64_t fetched = 0;
    for (const Fetch& fetch : fetches_) fetched += fetch.values();
    ASSIGN_OR_RETURN(fetched_, host.AllocateHost(fetched * kernels::SizeOf(dtype_)));
  }
  std::byte* out = fetched_.get();
  for (size_t i = 0; i < fetches_.size(); ++i) {
    RETURN_IF_ERROR(
        fetches_[i].Start(out, dtype_, round, stand_ins_.empty() ? nullptr : &stand_ins_[i]));
    out += fetches_[i].values() * kernels::SizeOf(dtype_);
  }
  return absl::OkStatus();
}

void Lookup::CopySelected(std::span<const Selection> select) const {
  const size_t size = kernels::SizeOf(dtype_);
  std::byte* out = result_.values.data.get();
  for (const auto [index, bag] : select) {
    const Feature& feature = batch_.features[index];
    const size_t bytes = feature.RowsOf(bag) * feature.table->dim() * size;
    std::memcpy(out, fetched_.get() + fetched_at_[index][bag] * size, bytes);
    out += bytes;
  }
}

}  // namespace embedserve::server
