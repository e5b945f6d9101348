#include "server/tables/scan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {

ScanPage::ScanPage(TableHandle table, int64_t first, int64_t count, const Options& options)
    : table_(std::move(table)),
      first_(first),
      count_(count),
      dtype_(options.dtype),
      with_state_(options.state && table_->state_width() > 0),
      result_{.packed = options.packed, .table = table_->definition().name()} {}

int64_t ScanPage::bytes() const {
  return count_ * (table_->dim() + table_->state_width() + 2) * int64_t{sizeof(float)};
}

absl::StatusOr<Read::State> ScanPage::Advance(const Round& round) {
  if (!fetches_.empty()) {
    for (const Fetch& fetch : fetches_) fetch.Finish();
    return State::kDone;
  }
  kernels::Device& host = round.shards.host();
  ASSIGN_OR_RETURN(result_.ids, Array::Allocate(host, v1::DTYPE_INT64, {count_}));
  const std::span<int64_t> ids = result_.ids.As<int64_t>();
  std::iota(ids.begin(), ids.end(), first_);
  const std::span<uint32_t> positions = arena_.New<uint32_t>(count_);
  for (int64_t i = 0; i < count_; ++i) positions[i] = table_->layout().PositionOf(ids[i]);

  const auto start = [&](Fetch::Source source, kernels::Dtype dtype) {
    return fetches_.emplace_back(*table_, source, kernels::Pooling::kNone, Bags{positions}, arena_)
        .StartArray(dtype, round);
  };
  ASSIGN_OR_RETURN(result_.rows, start(Fetch::Source::kStored, dtype_));
  if (with_state_) {
    ASSIGN_OR_RETURN(result_.optimizer_state,
                     start(Fetch::Source::kState, kernels::Dtype::kFloat32));
  }
  return State::kWaiting;
}

absl::StatusOr<Scan> Scan::Prepare(const v1::ScanRequest& request, const Catalog& catalog) {
  const std::shared_ptr<const TableNames> names = catalog.Names();
  Scan scan;
  ASSIGN_OR_RETURN(scan.options_.dtype, ParseRowDtype(request.dtype()));
  scan.options_.state = request.include_optimizer_state();
  scan.options_.packed = request.packed() || scan.options_.dtype != kernels::Dtype::kFloat32;
  ASSIGN_OR_RETURN(scan.tables_.emplace_back(), names->Find(request.table()));
  for (const std::string& name : request.more_tables()) {
    ASSIGN_OR_RETURN(scan.tables_.emplace_back(), names->Find(name));
  }
  return scan;
}

std::unique_ptr<ScanPage> Scan::Next() {
  constexpr int64_t kPageBytes = 2 << 20;  // Within the 4 MiB that stock clients accept.
  TableHandle table = tables_[table_];
  const int64_t row_bytes = 8 + 4 * (table->dim() + (options_.state ? table->state_width() : 0));
  const int64_t first = next_id_;
  const int64_t count = std::min(kPageBytes / row_bytes, table->layout().rows() - first);
  next_id_ += count;
  if (next_id_ == table->layout().rows()) {
    tables_[table_++].reset();
    next_id_ = 0;
  }
  return std::make_unique<ScanPage>(std::move(table), first, count, options_);
}

}  // namespace embedserve::server
