#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/gradients.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// One optimizer step for every table that its pieces name.
class Push final : public Mutation {
 public:
  using Pieces = std::vector<std::shared_ptr<const Gradients>>;

  static absl::StatusOr<std::unique_ptr<Push>> Prepare(Pieces pieces,
                                                       std::optional<double> learning_rate);

  int64_t bytes() const override;
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;
  // CommitStepResponse has the same fields.
  const v1::PushResponse& result() const { return result_; }

 private:
  struct SliceWork {
    std::vector<kernels::GradientPart> parts;
    int64_t saturated = 0;
  };
  struct Target {
    Table* table;
    std::vector<SliceWork> slices;
  };

  Pieces pieces_;
  std::optional<double> learning_rate_;
  std::vector<Target> targets_;
  std::vector<std::vector<kernels::UpdateJob>> jobs_;  // By device.
  v1::PushResponse result_;
};

}  // namespace embedserve::server
