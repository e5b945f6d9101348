#include "server/tables/share_sample.h"

#include <algorithm>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<ShareSample>> ShareSample::Prepare(const v1::SampleRequest& request,
                                                                  const Catalog& catalog) {
  auto sample = std::make_unique<ShareSample>();
  Arena& arena = sample->arena_;
  ASSIGN_OR_RETURN(sample->table_, catalog.Find(request.table()));
  const Table& table = *sample->table_;
  RETURN_IF_ERROR(table.CheckDevices());
  const auto find = [&](absl::string_view /*name*/) { return &table.definition(); };
  ASSIGN_OR_RETURN(sample->form_, SampleForm::Of(request, find, arena, OnThisThread));
  ASSIGN_OR_RETURN(sample->excluded_, table.ParseIds(request.exclude(), "exclude", arena));
  ASSIGN_OR_RETURN(sample->given_, table.ParseIds(request.given_ids(), "given_ids", arena));
  if (request.include_rows()) {
    ASSIGN_OR_RETURN(sample->rows_dtype_, ParseRowDtype(request.dtype()));
  }
  return sample;
}

absl::StatusOr<Read::State> ShareSample::Advance(const Round& round) {
  if (result_.ids.data == nullptr) {
    if (!Draw(round.jobs[table_->home_device()])) RETURN_IF_ERROR(Describe(round));
    return State::kWaiting;
  }
  if (fetch_) fetch_->Finish();
  for (const size_t i : absent_) result_.given_weights.As<float>()[i] = 0;
  return State::kDone;
}

bool ShareSample::Draw(Jobs& jobs) {
  if (!draws_) {
    const int64_t size = table_->size();
    const int64_t count = form_.distinct || size == 0 ? std::min(form_.count, size) : form_.count;
    draws_ =
        Draws::From(*table_, form_.seed, form_.distinct, excluded_, arena_.New<uint32_t>(count));
  } else if (!draws_->Collect().ok()) {
    return false;
  }
  if (draws_->done()) return false;
  Jobs::Masked masked;
  draws_->Ask(jobs.draws, masked);
  if (!masked.draws.empty()) jobs.masked.push_back(std::move(masked));
  return true;
}

absl::Status ShareSample::Describe(const Round& round) {
  const Table& table = *table_;
  const std::span<uint32_t> drawn = draws_->source().positions.first(draws_->found());
  result_.size = table.size();
  result_.weighted = table.progress.weights.has_value();
  if (!result_.weighted) {
    for (uint32_t& rank : drawn) rank = table.PositionOfRank(rank);
  }
  ASSIGN_OR_RETURN(result_.ids,
                   Array::Allocate(round.shards.host(), v1::DTYPE_INT64, {std::ssize(drawn)}));
  std::ranges::transform(drawn, result_.ids.As<int64_t>().begin(),
                         [&](uint32_t position) { return table.IdAt(position); });
  ASSIGN_OR_RETURN(result_.weights, Weigh(drawn, round));

  table.Resolve(given_);
  for (size_t i = 0; i < given_.keys.size(); ++i) {
    if (given_.positions[i] != kernels::kNone) continue;
    absent_.push_back(i);
    given_.positions[i] = 0;  // Any will do, as its weight is overwritten.
  }
  ASSIGN_OR_RETURN(result_.given_weights, Weigh(given_.positions, round));
  AddUp(round.jobs[table.home_device()]);
  if (!rows_dtype_) return absl::OkStatus();
  fetch_.emplace(table, Fetch::Source::kServed, kernels::Pooling::kNone, Bags{drawn}, arena_);
  ASSIGN_OR_RETURN(result_.rows, fetch_->StartArray(*rows_dtype_, round));
  return absl::OkStatus();
}

absl::StatusOr<Array> ShareSample::Weigh(std::span<const uint32_t> positions, const Round& round) {
  ASSIGN_OR_RETURN(Array weights, Array::Allocate(round.shards.host(), v1::DTYPE_FLOAT32,
                                                  {std::ssize(positions)}));
  if (!result_.weighted) {
    std::ranges::transform(positions, weights.As<float>().begin(),
                           [padding = table_->padding()](uint32_t at) { return at != padding; });
  } else if (!positions.empty()) {
    round.jobs[table_->home_device()].copies.push_back(
        {WeightsAsRows(draws_->source().tree), positions, weights.data.get()});
  }
  return weights;
}

// The rest is summed anew, since subtracting from the total would lose small weights.
void ShareSample::AddUp(Jobs& jobs) {
  if (!result_.weighted) {
    result_.total =
        static_cast<double>(result_.size - (table_->padding() == kernels::kNone ? 0 : 1));
    result_.rest = static_cast<double>(result_.size - std::ssize(draws_->barred()));
    return;
  }
  const kernels::WeightTree& tree = draws_->source().tree;
  const std::span<uint32_t> last = arena_.New<uint32_t>(1);
  last[0] = tree.parts - 1;
  const auto total_into = [&](double& total) {  // As a row of two floats.
    return kernels::CopyJob{{.rows = tree.sums, .slots = tree.parts, .dim = 2},
                            last,
                            reinterpret_cast<std::byte*>(&total)};
  };
  jobs.copies.push_back(total_into(result_.total));
  if (draws_->barred().empty()) return jobs.copies.push_back(total_into(result_.rest));
  mask_.assign(draws_->barred().begin(), draws_->barred().end());
  std::ranges::sort(mask_);
  jobs.masked.push_back({.masks = {{tree, mask_, nullptr, arena_.New<float>(mask_.size()).data()}},
                         .copies = {total_into(result_.rest)}});
}

}  // namespace embedserve::server
