#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/sampling.h"
#include "server/tables/draws.h"
#include "server/tables/fetch.h"
#include "server/tables/read.h"

namespace embedserve::server {

// Draws from one share of a split table, for a router to merge with those of the others. Unlike a
// sample it may end early, and it gives weights in place of probabilities.
class ShareSample final : public Read {
 public:
  // As CellAnswer.Draws.
  struct Result {
    Array ids;
    Array weights;
    Array rows;
    Array given_weights;
    int64_t size = 0;
    double total = 0;
    double rest = 0;
    bool weighted = false;
  };

  // The request must outlive it.
  static absl::StatusOr<std::unique_ptr<ShareSample>> Prepare(const v1::SampleRequest& request,
                                                              const Catalog& catalog);

  int64_t bytes() const override {
    return form_.reply_bytes + static_cast<int64_t>(arena_.bytes());
  }
  absl::StatusOr<State> Advance(const Round& round) override;
  const Result& result() const { return result_; }

 private:
  // Returns whether it has asked for more draws.
  bool Draw(Jobs& jobs);
  absl::Status Describe(const Round& round);
  absl::StatusOr<Array> Weigh(std::span<const uint32_t> positions, const Round& round);
  void AddUp(Jobs& jobs);

  Arena arena_;
  SampleForm form_;
  TableHandle table_;
  Ids excluded_;
  Ids given_;
  std::optional<kernels::Dtype> rows_dtype_;  // If rows are wanted.
  std::optional<Draws> draws_;
  std::vector<uint32_t> mask_;
  std::vector<size_t> absent_;  // Those of `given_` that a hashed table lacks.
  std::optional<Fetch> fetch_;
  Result result_;
};

}  // namespace embedserve::server
