#include "proto/sampling.h"

#include <algorithm>

#include "absl/random/random.h"
#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve {
namespace {

uint64_t FreshSeed() {
  thread_local absl::BitGen generator;
  return absl::Uniform<uint64_t>(generator);
}

absl::StatusOr<std::span<const uint32_t>> CutRows(const v1::SampleRequest& request, int64_t total,
                                                  Arena& arena) {
  if (request.has_lengths()) return ParseLengths(request.lengths(), total, "weights", arena);
  const auto& shape = request.weights().shape();
  if (shape.size() > 2) return Invalid("weights has ", shape.size(), " dimensions, not 1 or 2");
  const int64_t rows = shape.size() == 2 ? shape[0] : 1;
  RETURN_IF_ERROR(CheckLimit("rows of weights", rows, kMaxWeightRows));
  const std::span<uint32_t> offsets = arena.New<uint32_t>(rows + 1);
  for (int64_t row = 0; row <= rows; ++row) offsets[row] = row * total / std::max<int64_t>(rows, 1);
  return offsets;
}

// How many weights are positive, counting no further than `enough`.
int64_t CountPositive(std::span<const float> weights, int64_t enough) {
  int64_t positive = 0;
  for (size_t i = 0; i < weights.size() && positive < enough; ++i) {
    positive += static_cast<int64_t>(weights[i] > 0);
  }
  return positive;
}

absl::Status ParseTable(const v1::SampleRequest& request, FindTable find, SampleForm& form) {
  if (request.has_lengths()) return Invalid("lengths goes with weights, not with table");
  ASSIGN_OR_RETURN(form.table, find(request.table()));
  ASSIGN_OR_RETURN(form.exclude, ParseIds(*form.table, request.exclude(), "exclude"));
  ASSIGN_OR_RETURN(form.given_ids, ParseIds(*form.table, request.given_ids(), "given_ids"));
  ASSIGN_OR_RETURN(form.dtype, RowDtype(request.dtype()));
  return absl::OkStatus();
}

absl::Status ParseWeights(const v1::SampleRequest& request, Arena& arena, Threads threads,
                          SampleForm& form) {
  if (request.has_exclude() || request.has_given_ids() || request.include_rows()) {
    return Invalid("exclude, given_ids and include_rows go with table, not with weights");
  }
  ASSIGN_OR_RETURN(form.weights,
                   ParseFloats(request.weights(), "weights", arena, threads, Sign::kNotNegative));
  ASSIGN_OR_RETURN(form.offsets, CutRows(request, std::ssize(form.weights), arena));
  form.one_row = !request.has_lengths() && request.weights().shape_size() < 2;
  RETURN_IF_ERROR(CheckLimit("rows of weights", form.rows(), kMaxWeightRows));
  RETURN_IF_ERROR(CheckLimit("draws", form.rows() * form.count, kMaxIds));
  const int64_t needed = form.distinct ? std::max<int64_t>(form.count, 1) : 1;
  for (int64_t row = 0; row < form.rows(); ++row) {
    const uint32_t first = form.offsets[row];
    const int64_t positive =
        CountPositive(form.weights.subspan(first, form.offsets[row + 1] - first), needed);
    if (positive == 0) return Invalid("row ", row, " of weights has no positive weight");
    if (positive < needed) {
      return Invalid("count is ", form.count, ", but row ", row, " of weights has only ", positive,
                     " positive weights to draw distinct positions from");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SampleForm> SampleForm::Of(const v1::SampleRequest& request, FindTable find,
                                          Arena& arena, Threads threads) {
  if (request.table().empty() != request.has_weights()) {
    return Invalid("give either table or weights, and not both");
  }
  if (request.count() < 0) return Invalid("count is ", request.count(), ", which is negative");
  RETURN_IF_ERROR(CheckLimit("count", request.count(), kMaxIds));
  SampleForm form = {.count = request.count(),
                     .seed = request.has_seed() ? request.seed() : FreshSeed(),
                     .distinct = request.distinct()};
  RETURN_IF_ERROR(request.has_weights() ? ParseWeights(request, arena, threads, form)
                                        : ParseTable(request, find, form));
  const int64_t row_bytes =
      request.include_rows() ? form.table->dim() * ElementSize(form.dtype) : 0;
  form.reply_bytes = form.rows() * form.count * (12 + row_bytes) + form.given_ids.size() * 4;
  RETURN_IF_ERROR(CheckLimit("reply bytes", form.reply_bytes, kMaxReplyBytes));
  form.packed = request.packed() || form.dtype != v1::DTYPE_FLOAT32 ||
                IsPacked(request.weights()) || IsPacked(request.lengths()) ||
                IsPacked(request.exclude()) || IsPacked(request.given_ids());
  return form;
}

absl::Status SampleForm::CheckSize(int64_t size) const {
  if (count > 0 && size == 0) return About(*table, Invalid("nothing can be drawn: it has no keys"));
  if (count <= size || !distinct) return absl::OkStatus();
  return About(*table, Invalid("count is ", count, ", but there are only ", size, " distinct ids"));
}

absl::Status NothingLeft(int64_t count, int64_t found) {
  if (found == 0) return Invalid("nothing can be drawn: every id is excluded or has weight zero");
  return Invalid("count is ", count, ", but only ", found,
                 " distinct ids have a positive weight and are not excluded");
}

}  // namespace embedserve
