#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/arena.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// Overwrites rows of one table or of several.
class Upsert final : public Mutation {
 public:
  // The request must outlive the upsert.
  static absl::StatusOr<std::unique_ptr<Upsert>> Prepare(const v1::UpsertRequest& request,
                                                         const Catalog& catalog);
  static absl::StatusOr<std::unique_ptr<Upsert>> Prepare(const v1::BatchUpsertRequest& request,
                                                         const Catalog& catalog);

  int64_t bytes() const override { return static_cast<int64_t>(arena_.bytes()); }
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;
  // BatchUpsertResponse has the same fields.
  const v1::UpsertResponse& result() const { return result_; }

 private:
  struct Target {
    TableHandle table;
    int64_t saturated = 0;
  };

  absl::Status Add(const v1::UpsertRequest& request, const Catalog& catalog);

  Arena arena_;
  std::deque<Target> targets_;                        // One for each job, which points to it.
  std::vector<std::vector<kernels::WriteJob>> jobs_;  // By device.
  v1::UpsertResponse result_;
};

}  // namespace embedserve::server
