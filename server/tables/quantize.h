#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// Adds a quantised copy of a table. It goes alone, so the copy is of one moment, and the log needs
// only the request.
class QuantizeTable final : public Mutation {
 public:
  // The request must outlive it.
  static absl::StatusOr<std::unique_ptr<QuantizeTable>> Prepare(
      const v1::QuantizeTableRequest& request, const Catalog& catalog);
  // The copy's definition, if it may be made. `replaced` is any table that has its name.
  static absl::StatusOr<v1::Table> Define(const v1::QuantizeTableRequest& request,
                                          const v1::Table& source, const v1::Table* replaced);
  // What needs no table.
  static absl::Status Check(const v1::QuantizeTableRequest& request);

  int64_t bytes() const override { return 0; }
  bool Alone() override { return true; }
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  // A replay has to make the copy again, which costs about as much as reading it would.
  int64_t discarded_bytes() const override { return copy_->Bytes(); }
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;
  static v1::QuantizeTableResponse result() { return {}; }

 private:
  absl::Status CopyRows(const Table& source, const Catalog& catalog, const Lanes& lanes);

  const v1::QuantizeTableRequest* request_ = nullptr;
  TableHandle copy_;
  TableHandle replaced_;  // Kept, so that its memory is freed after readers are let back in.
};

}  // namespace embedserve::server
