#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/arena.h"
#include "server/tables/hashed/key_writes.h"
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

  // Writes at once to a table that is not yet in the catalog.
  static absl::Status Fill(const TableHandle& table, const Ids& ids, const v1::Tensor& rows,
                           int64_t unix_micros, const Catalog& catalog, const Lanes& lanes);

  int64_t bytes() const override { return static_cast<int64_t>(arena_.bytes()) + value_bytes_; }
  bool Alone() override { return keys_.Alone(); }
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  void TakeTurn() override { keys_.TakeTurn(); }
  absl::Status Resolve(const Catalog& catalog, const Lanes& lanes) override;
  void ForEachTouched(Touched touched) const override;
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;
  // BatchUpsertResponse has the same fields.
  v1::UpsertResponse result() const;

 private:
  // One request's rows for one slice.
  struct Target {
    TableHandle table;
    uint32_t slice;
    std::span<const uint32_t> slots;  // In a hashed table, the keys' numbers until Resolve.
    const float* rows;
    const KeyWrite* keys;
    int64_t saturated = 0;
  };

  absl::Status Add(const v1::UpsertRequest& request, const Catalog& catalog);
  absl::Status AddRows(const TableHandle& table, const Ids& ids, const v1::Tensor& rows,
                       const Shards& shards);
  absl::Status Write(const Lanes& lanes);

  Arena arena_;
  std::vector<Target> targets_;
  KeyWrites keys_;
  int64_t value_bytes_ = 0;
};

}  // namespace embedserve::server
