#include "proto/jagged.h"

#include <algorithm>

#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve {
namespace {

absl::Status CheckPooling(const v1::Batch& batch, int index) {
  const v1::Pooling pooling = batch.features(index).pooling();
  if (batch.has_weights() && pooling != v1::POOLING_SUM) {
    return Invalid("weights need POOLING_SUM, but features[", index, "] (table ",
                   Quoted(batch.features(index).table()), ") has another mode");
  }
  if (v1::Pooling_IsValid(pooling)) return absl::OkStatus();
  return Invalid("features[", index, "].pooling is ", int{pooling}, ", which is unknown");
}

// Each feature's first bag, and then `bags`.
absl::StatusOr<std::vector<int64_t>> ShareBags(const v1::Batch& batch, int64_t bags) {
  int64_t rest = bags;
  int64_t sharers = 0;
  for (int i = 0; i < batch.features_size(); ++i) {
    const v1::Feature& feature = batch.features(i);
    if (feature.bags() < 0 || feature.bags() > rest) {
      return Invalid("features[", i, "].bags is ", feature.bags(), ", but ", rest,
                     " of the batch's ", bags, " bags are left for it");
    }
    rest -= feature.bags();
    if (!feature.has_bags()) ++sharers;
  }
  if (sharers == 0 && rest != 0) {
    return Invalid("the features have ", bags - rest, " bags, but the batch has ", bags);
  }
  if (sharers > 0 && rest % sharers != 0) {
    return Invalid(rest, " bags do not split equally among ", sharers,
                   " features; give each feature its `bags`");
  }
  std::vector<int64_t> firsts = {0};
  firsts.reserve(batch.features_size() + 1);
  for (const v1::Feature& feature : batch.features()) {
    firsts.push_back(firsts.back() + (feature.has_bags() ? feature.bags() : rest / sharers));
  }
  return firsts;
}

absl::StatusOr<std::span<const Selection>> ParseSelect(const v1::Tensor& tensor,
                                                       std::span<const int64_t> firsts,
                                                       Arena& arena) {
  ASSIGN_OR_RETURN(const Ints positions, Ints::Parse(tensor, "select"));
  const std::span<Selection> select = arena.New<Selection>(positions.size());
  for (int64_t i = 0; i < positions.size(); ++i) {
    const int64_t bag = positions[i];
    if (bag < 0 || bag >= firsts.back()) {
      return Invalid("select[", i, "] is ", bag, ", but the batch has ", firsts.back(), " bags");
    }
    const auto first = std::ranges::upper_bound(firsts, bag) - 1;
    select[i] = {static_cast<uint32_t>(first - firsts.begin()),
                 static_cast<uint32_t>(bag - *first)};
  }
  return select;
}

absl::Status ParseArrays(const v1::Batch& batch, Arena& arena, Threads threads, Jagged& jagged) {
  ASSIGN_OR_RETURN(jagged.ids, Ints::Parse(batch.ids(), "ids"));
  const int64_t count = jagged.ids.size();
  if (batch.has_lengths()) {
    ASSIGN_OR_RETURN(jagged.offsets, ParseLengths(batch.lengths(), count, "ids", arena));
  }
  if (!batch.has_weights()) return absl::OkStatus();
  ASSIGN_OR_RETURN(jagged.weights, ParseFloats(batch.weights(), "weights", arena, threads));
  if (std::ssize(jagged.weights) == count) return absl::OkStatus();
  return Invalid("there are ", jagged.weights.size(), " weights for ", count, " ids");
}

absl::Status CheckTrainable(const Jagged::Section& section) {
  if (section.table->dtype() == v1::DTYPE_INT8 || section.table->dtype() == v1::DTYPE_INT4) {
    return absl::FailedPreconditionError("it is quantised, and so cannot be trained");
  }
  if (!section.table->has_optimizer()) {
    return absl::FailedPreconditionError("it is frozen, as it has no optimizer");
  }
  if (section.pooling != v1::POOLING_MAX) return absl::OkStatus();
  return Invalid(
      "POOLING_MAX cannot be pushed, as the server does not know which rows won; "
      "push a gradient for each id");
}

}  // namespace

absl::Status Jagged::Parse(const v1::Batch& batch, FindTable find, Arena& arena, Threads threads) {
  if (batch.features().empty()) return Invalid("batch.features is empty: name at least one table");
  RETURN_IF_ERROR(CheckLimit("features", batch.features_size(), kMaxFeatures));
  sections.reserve(batch.features_size());
  for (int i = 0; i < batch.features_size(); ++i) {
    ASSIGN_OR_RETURN(const v1::Table* table, find(batch.features(i).table()));
    RETURN_IF_ERROR(CheckPooling(batch, i));
    dim = i == 0 || dim == table->dim() ? table->dim() : 0;
    hashed |= !table->has_rows();
    sections.push_back({table, batch.features(i).pooling()});
  }

  RETURN_IF_ERROR(About(ParseArrays(batch, arena, threads, *this)));
  ASSIGN_OR_RETURN(const std::vector<int64_t> firsts, ShareBags(batch, bags()));
  for (size_t i = 0; i < sections.size(); ++i) {
    sections[i].first = firsts[i];
    sections[i].last = firsts[i + 1];
  }
  if (batch.has_select()) {
    const auto selections = ParseSelect(batch.select(), firsts, arena);
    RETURN_IF_ERROR(About(selections.status()));
    select = *selections;
  }
  ForEachRun([this](size_t feature, int64_t first, int64_t last) {
    if (select && values > kMaxReplyBytes) return;  // The whole sum could overflow.
    values += Rows(sections[feature], first, last) * sections[feature].table->dim();
  });
  return select ? CheckLimit("selected values", values, kMaxReplyBytes) : absl::OkStatus();
}

absl::Status Jagged::About(const absl::Status& status) const {
  return sections.size() == 1 ? embedserve::About(*sections[0].table, status) : status;
}

absl::StatusOr<LookupForm> LookupForm::Of(const v1::LookupRequest& request, const Jagged& batch) {
  const v1::Batch& given = request.batch();
  LookupForm form;
  ASSIGN_OR_RETURN(form.dtype, RowDtype(request.dtype()));
  form.packed = request.packed() || form.dtype != v1::DTYPE_FLOAT32 || IsPacked(given.ids()) ||
                IsPacked(given.lengths()) || IsPacked(given.weights()) || IsPacked(given.select());
  form.shape = batch.dim == 0 ? std::vector{batch.values}
                              : std::vector<int64_t>{batch.values / batch.dim, batch.dim};
  if ((given.has_lengths() || given.has_select()) &&
      !std::ranges::all_of(batch.sections, &Jagged::Section::pooled)) {
    form.lengths = batch.select ? std::ssize(*batch.select) : batch.bags();
  }
  const int64_t bytes = batch.values * ElementSize(form.dtype) + form.lengths.value_or(0) * 4;
  RETURN_IF_ERROR(CheckLimit("reply bytes", bytes, kMaxReplyBytes));
  if (v1::Miss_IsValid(request.miss())) return form;
  return Invalid("miss is ", int{request.miss()}, ", which is unknown");
}

void WriteLengths(const Jagged& batch, int32_t* lengths) {
  batch.ForEachRun([&](size_t feature, int64_t first, int64_t last) {
    for (int64_t bag = first; bag < last; ++bag) {
      *lengths++ = static_cast<int32_t>(batch.Rows(batch.sections[feature], bag, bag + 1));
    }
  });
}

absl::StatusOr<std::span<const float>> ParseGradients(const v1::Tensor& gradients,
                                                      const Jagged& batch, Arena& arena,
                                                      Threads threads) {
  for (const Jagged::Section& section : batch.sections) {
    RETURN_IF_ERROR(About(*section.table, CheckTrainable(section)));
  }
  auto values = ParseFloats(gradients, "gradients", arena, threads);
  RETURN_IF_ERROR(batch.About(values.status()));
  RETURN_IF_ERROR(
      batch.About(CheckRows(gradients, "gradients", std::ssize(*values), batch.values, batch.dim)));
  int64_t ids = 0;
  batch.ForEachRun([&](size_t /*feature*/, int64_t first, int64_t last) {
    ids += batch.Begin(last) - batch.Begin(first);
  });
  RETURN_IF_ERROR(CheckLimit("selected ids", ids, kMaxIds));
  return values;
}

}  // namespace embedserve
