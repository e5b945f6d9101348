#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// Fills a table that nobody else can see yet.
class Import {
 public:
  // What a cluster's import has in common with this. `existing` is any table of that name.
  static absl::StatusOr<v1::Table> Define(const v1::ImportTableRequest& first,
                                          const v1::Table* existing);
  // How many rows the message has, if they may follow `filled` others.
  static absl::StatusOr<int64_t> CountRows(const v1::ImportTableRequest& request,
                                           const v1::Table& definition, int64_t filled);
  static absl::Status Written(const v1::Table& existing);
  static absl::Status Unfinished();

  // Takes the stream's next message.
  absl::Status Add(const v1::ImportTableRequest& request, const Catalog& catalog);

  const TableHandle& table() const { return table_; }

  // Whether the table may take the place of what the catalog now has under its name.
  absl::Status CheckPlace(const Catalog& catalog) const;

 private:
  absl::Status Begin(const v1::ImportTableRequest& request, const Catalog& catalog);
  // The ids of the message's rows.
  Ids NextIds(int64_t count, Arena& arena) const;
  absl::StatusOr<Ids> NewKeys(const v1::ImportTableRequest& request, Arena& arena) const;

  v1::Table definition_;
  bool replace_ = false;
  Lanes lanes_;
  TableHandle table_;
  int64_t filled_ = 0;
};

// Puts a whole table into the catalog, in place of any of its name.
class AdoptTable final : public Mutation {
 public:
  // `record` is what the log gets. `import` is null in a replay. Both must outlive this.
  AdoptTable(TableHandle table, const google::protobuf::Message& record, const Import* import)
      : table_(std::move(table)), import_(import) {
    ComesFrom(record);
  }

  int64_t bytes() const override { return 0; }
  bool Alone() override { return true; }
  int64_t discarded_bytes() const override { return replaced_ ? replaced_->Bytes() : 0; }
  absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) override;
  absl::Status Apply(Catalog& catalog, const Lanes& lanes) override;

 private:
  TableHandle table_;
  const Import* import_;
  TableHandle replaced_;  // Kept, so that its memory is freed after readers are let back in.
};

}  // namespace embedserve::server
