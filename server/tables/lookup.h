#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/batch.h"
#include "server/tables/fetch.h"
#include "server/tables/read.h"

namespace embedserve::server {

class Lookup final : public Read {
 public:
  struct Result {
    bool packed = false;
    Array values;
    Array lengths;
    Array found;
  };

  // The request must outlive the lookup.
  static absl::StatusOr<std::unique_ptr<Lookup>> Prepare(const v1::LookupRequest& request,
                                                         const Catalog& catalog);

  int64_t value_bytes() const { return batch_.values * kernels::SizeOf(dtype_); }
  // Has the values written to `memory`, which holds value_bytes(), instead of to a pooled buffer.
  void WriteInto(kernels::Memory memory) { into_ = std::move(memory); }

  int64_t bytes() const override;
  int64_t work() const override;
  absl::StatusOr<State> Advance(const Round& round) override;
  const Result& result() const { return result_; }

 private:
  void Plan();
  void Plan(const Feature& feature);
  void PlanSelected(std::span<const Selection> select);
  absl::Status FindKeys(const Round& round);
  absl::Status StandIn(const Round& round);
  absl::Status Start(const Round& round);
  void CopySelected(std::span<const Selection> select) const;

  Arena arena_;
  Batch batch_;
  LookupForm form_;
  kernels::Dtype dtype_ = kernels::Dtype::kFloat32;
  v1::Miss miss_ = v1::MISS_UNSPECIFIED;
  std::vector<Fetch> fetches_;  // For each feature, like the next if a key is missing.
  std::vector<StandIns> stand_ins_;
  // With `select`, each selected bag is fetched once, into `fetched_`, and then copied into place.
  // For each feature and bag, the first of its values there.
  std::vector<std::span<uint32_t>> fetched_at_;
  kernels::Memory fetched_;
  kernels::Memory into_;
  Result result_;
};

}  // namespace embedserve::server
