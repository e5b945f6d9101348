#include "client/cluster/merged_sample.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "client/cluster/tensors.h"
#include "kernels/math/random.h"
#include "kernels/math/weight_tree.h"
#include "proto/placement.h"

namespace embedserve {
namespace {

void PutAll(std::span<const int64_t> ids, v1::Tensor& tensor) {
  std::ranges::copy(ids, Resize<int64_t>(tensor, ids.size()));
}

}  // namespace

// One share's draws in one round.
struct MergedSample::List {
  std::span<const int64_t> ids;
  const float* weights = nullptr;
  const char* rows = nullptr;
  std::vector<double> left = {0};  // The share's weight before each draw, and after the last.
  size_t next = 0;
};

MergedSample::MergedSample(const v1::SampleRequest& request, const SampleForm& form,
                           const v1::PlacedTable& table)
    : request_(request), form_(form), given_(table, form.given_ids), odds_(table.cells_size()) {
  for (const Portions excluded(table, form.exclude); const Portion& portion : excluded.all()) {
    barred_.emplace_back(portion.ids.begin(), portion.ids.end());
  }
}

size_t MergedSample::row_bytes() const {
  return request_.include_rows() ? form_.table->dim() * ElementSize(form_.dtype) : 0;
}

// Ids are spread evenly, so most samples take one round.
void MergedSample::Ask(std::vector<Parcel>& parcels) const {
  const auto needed = static_cast<double>(form_.count - found_);
  for (const Portion& portion : given_.all()) {
    v1::CellCall& call = parcels.emplace_back().call;
    call.set_cell(portion.cell());
    v1::SampleRequest& draw = *call.mutable_draw();
    draw.set_table(ShareName(*portion.table));
    const double expected =
        needed * std::max(odds_[portion.share], 1.0 / static_cast<double>(odds_.size()));
    draw.set_count(static_cast<int64_t>(std::min(needed, expected + 4 * std::sqrt(expected) + 8)));
    draw.set_seed(kernels::DrawBits(form_.seed, 1 + portion.share, rounds_));
    draw.set_distinct(form_.distinct);
    draw.set_include_rows(request_.include_rows());
    draw.set_dtype(form_.dtype);
    PutAll(barred_[portion.share], *draw.mutable_exclude());
    if (rounds_ == 0) PutAll(portion.ids, *draw.mutable_given_ids());
  }
}

absl::Status MergedSample::Take(std::span<const Parcel> parcels) {
  // While a table gets its first weights, the shares that have none yet count as zero.
  const bool weighted = std::ranges::any_of(
      parcels, [](const Parcel& parcel) { return parcel.answer.draw().weighted(); });
  std::vector<List> lists(parcels.size());
  double total = 0;
  for (size_t share = 0; share < lists.size(); ++share) {
    const v1::CellAnswer::Draws& draws = parcels[share].answer.draw();
    if (draws.weighted() != weighted) continue;
    ASSIGN_OR_RETURN(lists[share], Read(parcels[share]));
    total += draws.total();
  }
  if (rounds_++ == 0) RETURN_IF_ERROR(Begin(parcels, weighted, total));
  return About(*form_.table, Merge(lists, total));
}

absl::Status MergedSample::Begin(std::span<const Parcel> parcels, bool weighted, double total) {
  int64_t size = 0;
  for (const Parcel& parcel : parcels) size += parcel.answer.draw().size();
  RETURN_IF_ERROR(form_.CheckSize(size));
  ASSIGN_OR_RETURN(ids_, NewArray(v1::DTYPE_INT64, {form_.count}));
  ASSIGN_OR_RETURN(log_probs_, NewArray(v1::DTYPE_FLOAT32, {form_.count}));
  if (request_.include_rows()) {
    ASSIGN_OR_RETURN(rows_, NewArray(form_.dtype, {form_.count, form_.table->dim()}));
  }
  if (!request_.has_given_ids()) return absl::OkStatus();
  ASSIGN_OR_RETURN(given_log_probs_, NewArray(v1::DTYPE_FLOAT32, {form_.given_ids.size()}));
  const std::span<float> out = given_log_probs_.As<float>();
  for (const Portion& portion : given_.all()) {
    const v1::CellAnswer::Draws& draws = parcels[portion.share].answer.draw();
    ASSIGN_OR_RETURN(
        const float* weights,
        Expect<float>(parcels[portion.share], draws.given_weights(), portion.ids.size()));
    for (size_t i = 0; i < portion.ids.size(); ++i) {
      const bool positive = draws.weighted() == weighted && weights[i] > 0;
      out[portion.places[i]] = positive ? kernels::Log(weights[i] / total) : -INFINITY;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<MergedSample::List> MergedSample::Read(const Parcel& parcel) const {
  const v1::CellAnswer::Draws& draws = parcel.answer.draw();
  const size_t count = draws.ids().data().size() / sizeof(int64_t);
  List list = {.left = std::vector<double>(count + 1, draws.rest())};
  ASSIGN_OR_RETURN(const int64_t* ids, Expect<int64_t>(parcel, draws.ids(), count));
  list.ids = {ids, count};
  ASSIGN_OR_RETURN(list.weights, Expect<float>(parcel, draws.weights(), count));
  ASSIGN_OR_RETURN(list.rows, Expect<char>(parcel, draws.rows(), count * row_bytes()));
  for (size_t i = count; form_.distinct && i > 0; --i)
    list.left[i - 1] = list.left[i] + list.weights[i - 1];
  return list;
}

absl::Status MergedSample::Merge(std::span<List> lists, double total) {
  const std::span<int64_t> ids = ids_.As<int64_t>();
  const std::span<float> log_probs = log_probs_.As<float>();
  const size_t row_size = row_bytes();
  std::vector<double> totals(lists.size());
  for (const int64_t first = found_; found_ < form_.count; ++found_) {
    double left = 0;
    for (size_t share = 0; (form_.distinct || found_ == first) && share < lists.size(); ++share) {
      totals[share] = left += lists[share].left[lists[share].next];
    }
    if (!(totals.back() > 0)) return NothingLeft(form_.count, found_);
    // The next round uses the same bits for a draw that this one cannot make, and so keeps its
    // pick.
    double target = static_cast<double>(kernels::DrawBits(form_.seed, 0, found_) >> 11) * 0x1p-53 *
                    totals.back();
    const uint32_t share = kernels::Choose(totals.data(), totals.size(), target);
    List& list = lists[share];
    if (list.next == list.ids.size()) break;
    const size_t at = list.next++;
    ids[found_] = given_.all()[share].WholeId(list.ids[at]);
    log_probs[found_] = kernels::Log(list.weights[at] / total);
    if (row_size > 0)
      std::memcpy(BytesOf(rows_) + found_ * row_size, list.rows + at * row_size, row_size);
    if (form_.distinct) barred_[share].push_back(list.ids[at]);
  }
  for (size_t share = 0; !done() && share < lists.size(); ++share) {
    odds_[share] = lists[share].left[lists[share].next] / totals.back();
  }
  return absl::OkStatus();
}

WireMessage MergedSample::Encode() const {
  using Response = v1::SampleResponse;
  WireMessage message;
  AddArray(message, Response::kIdsFieldNumber, ids_, form_.packed);
  AddArray(message, Response::kLogProbsFieldNumber, log_probs_, form_.packed);
  AddArray(message, Response::kRowsFieldNumber, rows_, form_.packed);
  AddArray(message, Response::kGivenLogProbsFieldNumber, given_log_probs_, form_.packed);
  return message;
}

}  // namespace embedserve
