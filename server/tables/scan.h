#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/fetch.h"
#include "server/tables/read.h"

namespace embedserve::server {

// The rows of a range of ids, as stored.
class ScanPage final : public Read {
 public:
  struct Result {
    bool packed = false;
    std::string table;
    Array ids;
    Array rows;
    Array optimizer_state;
  };

  struct Options {
    kernels::Dtype dtype = kernels::Dtype::kFloat32;
    bool state = false;
    bool packed = false;
  };

  ScanPage(TableHandle table, int64_t first, int64_t count, const Options& options);

  int64_t bytes() const override;
  absl::StatusOr<State> Advance(const Round& round) override;
  const Result& result() const { return result_; }

 private:
  const TableHandle table_;
  const int64_t first_;
  const int64_t count_;
  const kernels::Dtype dtype_;
  const bool with_state_;
  Arena arena_;
  std::vector<Fetch> fetches_;
  Result result_;
};

// Goes through tables a page at a time.
class Scan {
 public:
  static absl::StatusOr<Scan> Prepare(const v1::ScanRequest& request, const Catalog& catalog);

  bool done() const { return table_ == tables_.size(); }
  // Requires !done().
  std::unique_ptr<ScanPage> Next();

 private:
  ScanPage::Options options_;
  std::vector<TableHandle> tables_;
  size_t table_ = 0;
  int64_t next_id_ = 0;
};

}  // namespace embedserve::server
