#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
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

  // Writes `rows` to the ids from `first` on, in a table that is in no catalog.
  // Returns how many rows that was.
  static absl::StatusOr<int64_t> Fill(const TableHandle& table, int64_t first,
                                      const v1::Tensor& rows, const Lanes& lanes);

  int64_t bytes() const override { return static_cast<int64_t>(arena_.bytes()) + value_bytes_; }
  void ForEachTouched(Touched touched) const override;
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;
  // BatchUpsertResponse has the same fields.
  v1::UpsertResponse result() const;

 private:
  struct Target {
    TableHandle table;
    uint32_t slice;
    std::span<const uint32_t> slots;
    int64_t saturated = 0;
  };

  absl::Status Add(const v1::UpsertRequest& request, const Catalog& catalog);
  absl::Status AddRows(const TableHandle& table, std::span<const uint32_t> positions,
                       const v1::Tensor& rows);
  absl::Status Write(const Lanes& lanes);

  Arena arena_;
  std::deque<Target> targets_;                        // One for each job, which points to it.
  std::vector<std::vector<kernels::WriteJob>> jobs_;  // By device.
  int64_t value_bytes_ = 0;
};

}  // namespace embedserve::server
