#include "server/cluster/cluster_import.h"

#include <numeric>

#include "proto/status.h"
#include "server/cluster/shares.h"
#include "server/tables/definition.h"
#include "server/tables/import.h"

namespace embedserve::server {

absl::StatusOr<std::optional<v1::ImportTableResponse>> ClusterImport::Add(
    v1::ImportTableRequest& request, Deadline& deadline) {
  if (!reservation_) RETURN_IF_ERROR(Begin(request, deadline));
  RETURN_IF_ERROR(Fill(request, deadline));
  if (!request.commit()) return std::nullopt;
  return Commit(deadline);
}

absl::Status ClusterImport::Begin(const v1::ImportTableRequest& request, Deadline& deadline) {
  const std::string& name = request.table().name();
  RETURN_IF_ERROR(CheckName("table", name));
  ASSIGN_OR_RETURN(reservation_, ReserveTable(node_, name, deadline));
  const v1::PlacedTable* existing = TableIn(reservation_->view(), name);
  ASSIGN_OR_RETURN(
      *table_.mutable_definition(),
      Import::Define(request, existing == nullptr ? nullptr : &existing->definition()));
  replace_ = request.replace();
  RETURN_IF_ERROR(CheckPlace(deadline));
  ASSIGN_OR_RETURN(table_, CreateShares(node_, *reservation_, table_.definition(), deadline));
  return absl::OkStatus();
}

absl::Status ClusterImport::CheckPlace(Deadline& deadline) {
  const v1::PlacedTable* existing = TableIn(reservation_->view(), table_.definition().name());
  if (existing == nullptr || replace_) return absl::OkStatus();
  const auto described = DescribeShares(node_, {existing, 1}, epoch(), deadline);
  if (absl::IsNotFound(described.status())) return absl::OkStatus();  // It has been dropped.
  RETURN_IF_ERROR(described.status());
  return described->front().written() ? Import::Written(table_.definition()) : absl::OkStatus();
}

absl::Status ClusterImport::Fill(v1::ImportTableRequest& request, Deadline& deadline) {
  const v1::Table& definition = table_.definition();
  ASSIGN_OR_RETURN(const int64_t count, Import::CountRows(request, definition, filled_));
  v1::UpsertRequest upsert;
  upsert.set_table(definition.name());
  upsert.mutable_rows()->Swap(request.mutable_rows());
  upsert.mutable_ids()->Swap(request.mutable_ids());
  if (definition.has_rows()) {
    auto& ids = *upsert.mutable_ids()->mutable_ints();
    ids.Resize(static_cast<int>(count), 0);
    std::iota(ids.begin(), ids.end(), filled_);
  }
  v1::ClusterMap map = *node_.registry().Current();
  map.set_epoch(epoch());
  RETURN_IF_ERROR(
      Prefixed(node_.router().Fill(map, table_, upsert, deadline), "from row ", filled_, " on: "));
  filled_ += count;
  return absl::OkStatus();
}

absl::StatusOr<v1::ImportTableResponse> ClusterImport::Commit(Deadline& deadline) {
  const v1::Table& definition = table_.definition();
  ASSIGN_OR_RETURN(const auto described, DescribeShares(node_, {&table_, 1}, epoch(), deadline));
  v1::ImportTableResponse response;
  const v1::TableInfo& info = *response.mutable_table() = described.front().info();
  int64_t keys = info.evicted();
  for (const v1::TableInfo::Shard& shard : info.shards()) keys += shard.rows();
  if (!definition.has_rows() && keys < filled_) {
    return Invalid("table ", Quoted(definition.name()), ": a key comes again: ", filled_,
                   " rows were sent for ", keys, " keys");
  }
  RETURN_IF_ERROR(CheckPlace(deadline));
  RETURN_IF_ERROR(Publish(node_, *reservation_, table_, nullptr, deadline));
  return response;
}

}  // namespace embedserve::server
