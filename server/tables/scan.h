#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/fetch.h"
#include "server/tables/read.h"

namespace embedserve::server {

class ScanPage;

// Goes through tables a page at a time.
class Scan {
 public:
  static absl::StatusOr<Scan> Prepare(const v1::ScanRequest& request, const Catalog& catalog);

  bool done() const { return table_ == tables_.size(); }
  // Requires !done(). Running the page moves the scan on, which must stay in place until then.
  std::unique_ptr<ScanPage> Next();

  // How far it is in the current table.
  uint32_t cursor() const { return next_; }
  // Goes on from an earlier scan's cursor, with pages that are one of `parts` of a usual one.
  void Resume(uint32_t cursor, int parts) {
    next_ = cursor;
    parts_ = std::max(parts, 1);
  }

 private:
  friend class ScanPage;

  // The positions of the next rows, up to `most`. Requires Catalog::contents().
  std::span<const uint32_t> Take(int64_t most, Arena& arena);

  kernels::Dtype dtype_ = kernels::Dtype::kFloat32;
  bool state_ = false;
  bool packed_ = false;
  std::vector<TableHandle> tables_;
  int parts_ = 1;
  size_t table_ = 0;
  uint32_t next_ = 0;  // An id, or in a hashed table a position.
};

// The next rows of a scan, as stored.
class ScanPage final : public Read {
 public:
  struct Result {
    bool packed = false;
    std::string table;
    Array ids;
    Array rows;
    Array optimizer_state;
  };

  explicit ScanPage(Scan& scan);

  int64_t bytes() const override;
  absl::StatusOr<State> Advance(const Round& round) override;
  const Result& result() const { return result_; }

 private:
  Scan& scan_;
  const TableHandle table_;
  Arena arena_;
  std::vector<Fetch> fetches_;
  Result result_;
};

}  // namespace embedserve::server
