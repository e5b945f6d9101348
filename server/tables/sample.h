#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/sampling.h"
#include "server/tables/draws.h"
#include "server/tables/fetch.h"
#include "server/tables/read.h"

namespace embedserve::server {

// Draws from a table, or from each row of the request's weights.
class Sample final : public Read {
 public:
  struct Result {
    bool packed = false;
    Array ids;
    Array log_probs;
    Array rows;
    Array given_log_probs;
  };

  // The request must outlive the sample.
  static absl::StatusOr<std::unique_ptr<Sample>> Prepare(const v1::SampleRequest& request,
                                                         const Catalog& catalog) {
    return Prepare(request, *catalog.Names(), catalog.shards());
  }
  static absl::StatusOr<std::unique_ptr<Sample>> Prepare(const v1::SampleRequest& request,
                                                         const TableNames& names,
                                                         const Shards& shards);

  int64_t bytes() const override;
  int64_t reply_bytes() const { return form_.reply_bytes; }
  absl::StatusOr<State> Advance(const Round& round) override;
  const Result& result() const { return result_; }

 private:
  enum class Stage : uint8_t { kNew, kDrawing, kScoring };

  absl::Status ParseTable(const v1::SampleRequest& request);
  absl::Status StartTable();
  absl::Status StartWeights(const Round& round);
  absl::StatusOr<bool> Draw(Jobs& jobs);
  absl::Status Score(const Round& round);
  absl::Status ScoreTable(std::span<const uint32_t> positions, Array& out, const Round& round);
  absl::Status ScoreGiven(const Round& round);
  void Finish();

  Arena arena_;
  SampleForm form_;

  TableHandle table_;
  Ids excluded_;
  std::optional<Ids> given_;
  std::vector<size_t> absent_;                // Those of `given_` that a hashed table lacks.
  std::optional<kernels::Dtype> rows_dtype_;  // If rows are wanted.

  kernels::Memory trees_;  // Of the request's own weights.

  Stage stage_ = Stage::kNew;
  int device_ = 0;
  std::span<uint32_t> drawn_;
  std::vector<Draws> draws_;  // For each row.
  std::optional<Fetch> fetch_;
  Result result_;
};

// Several samples, which see the same state.
class BatchSample final : public Read {
 public:
  static absl::StatusOr<std::unique_ptr<BatchSample>> Prepare(const v1::BatchSampleRequest& request,
                                                              const Catalog& catalog);

  int64_t bytes() const override;
  absl::StatusOr<State> Advance(const Round& round) override;
  std::span<const std::unique_ptr<Sample>> result() const { return samples_; }

 private:
  std::vector<std::unique_ptr<Sample>> samples_;
  std::vector<size_t> waiting_;
};

}  // namespace embedserve::server
