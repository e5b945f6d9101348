#include "server/tables/scan.h"

#include <algorithm>

#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve::server {

ScanPage::ScanPage(Scan& scan)
    : scan_(scan),
      table_(scan.tables_[scan.table_]),
      result_{.packed = scan.packed_, .table = table_->definition().name()} {}

int64_t ScanPage::bytes() const { return kScanPageBytes; }

absl::StatusOr<Read::State> ScanPage::Advance(const Round& round) {
  if (!fetches_.empty()) {
    for (const Fetch& fetch : fetches_) fetch.Finish();
    return State::kDone;
  }
  const int state_width = scan_.state_ ? table_->state_width() : 0;
  const int64_t most = kScanPageBytes / (8 + 4 * (table_->dim() + state_width)) / scan_.parts_;
  const std::span<const uint32_t> positions = scan_.Take(std::max<int64_t>(most, 1), arena_);
  ASSIGN_OR_RETURN(result_.ids,
                   Array::Allocate(round.shards.host(), v1::DTYPE_INT64, {std::ssize(positions)}));
  std::ranges::transform(positions, result_.ids.As<int64_t>().begin(),
                         [this](uint32_t position) { return table_->IdAt(position); });

  const auto start = [&](Fetch::Source source, kernels::Dtype dtype) {
    return fetches_.emplace_back(*table_, source, kernels::Pooling::kNone, Bags{positions}, arena_)
        .StartArray(dtype, round);
  };
  ASSIGN_OR_RETURN(result_.rows, start(Fetch::Source::kStored, scan_.dtype_));
  if (state_width > 0) {
    ASSIGN_OR_RETURN(result_.optimizer_state,
                     start(Fetch::Source::kState, kernels::Dtype::kFloat32));
  }
  return State::kWaiting;
}

absl::StatusOr<Scan> Scan::Prepare(const v1::ScanRequest& request, const Catalog& catalog) {
  const std::shared_ptr<const TableNames> names = catalog.Names();
  Scan scan;
  ASSIGN_OR_RETURN(scan.dtype_, ParseRowDtype(request.dtype()));
  scan.state_ = request.include_optimizer_state();
  scan.packed_ = request.packed() || scan.dtype_ != kernels::Dtype::kFloat32;
  ASSIGN_OR_RETURN(scan.tables_.emplace_back(), names->Find(request.table()));
  for (const std::string& name : request.more_tables()) {
    ASSIGN_OR_RETURN(scan.tables_.emplace_back(), names->Find(name));
  }
  return scan;
}

std::unique_ptr<ScanPage> Scan::Next() { return std::make_unique<ScanPage>(*this); }

// A key keeps its position, so one that is there throughout comes exactly once.
std::span<const uint32_t> Scan::Take(int64_t most, Arena& arena) {
  const Table& table = *tables_[table_];
  const int64_t passed = table.hashed() && next_ < table.extent() ? table.RankAt(next_) : next_;
  const int64_t left = std::max<int64_t>(table.size() - passed, 0);
  const std::span<uint32_t> positions = arena.New<uint32_t>(std::min(most, left));
  for (uint32_t& position : positions) {
    if (table.hashed()) next_ = table.directory().live().Next(next_);
    position = table.hashed() ? next_ : table.layout().PositionOf(next_);
    ++next_;
  }
  if (left <= most) {
    tables_[table_++].reset();
    next_ = 0;
  }
  return positions;
}

}  // namespace embedserve::server
