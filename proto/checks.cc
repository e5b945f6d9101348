#include "proto/checks.h"

#include <algorithm>

#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve {

absl::Status About(const v1::Table& table, const absl::Status& status) {
  if (status.ok()) return status;
  return Prefixed(status, "table ", Quoted(table.name()), ": ");
}

absl::Status NoSuchTable(absl::string_view name) {
  return absl::NotFoundError(absl::StrCat("table ", Quoted(name), " does not exist"));
}

absl::Status NoSuchKey(const v1::Table& table, absl::string_view field, int64_t index,
                       int64_t key) {
  return About(table, absl::NotFoundError(absl::StrCat(field, "[", index, "] is ", key,
                                                       ", but there is no such key")));
}

absl::Status CheckIds(const v1::Table& table, const Ints& ids, int64_t first, int64_t last,
                      absl::string_view field) {
  if (!table.has_rows()) return absl::OkStatus();
  const auto rows = static_cast<uint64_t>(table.rows());
  const int64_t at = ids.Visit([&](auto all) {
    return std::find_if(all.begin() + first, all.begin() + last,
                        [rows](int64_t id) { return static_cast<uint64_t>(id) >= rows; }) -
           all.begin();
  });
  if (at == last) return absl::OkStatus();
  return About(table,
               Invalid(field, "[", at, "] is ", ids[at], ", but ids run from 0 to ", rows - 1));
}

absl::StatusOr<Ints> ParseIds(const v1::Table& table, const v1::Tensor& ids,
                              absl::string_view field) {
  absl::StatusOr<Ints> ints = Ints::Parse(ids, field);
  RETURN_IF_ERROR(About(table, ints.status()));
  RETURN_IF_ERROR(CheckIds(table, *ints, 0, ints->size(), field));
  return ints;
}

absl::StatusOr<std::span<const float>> ParseRows(const v1::Table& table, const v1::Tensor& rows,
                                                 int64_t count, Arena& arena, Threads threads) {
  auto values = ParseFloats(rows, "rows", arena, threads);
  RETURN_IF_ERROR(About(table, values.status()));
  RETURN_IF_ERROR(
      About(table, CheckRows(rows, "rows", std::ssize(*values), count * table.dim(), table.dim())));
  return values;
}

absl::StatusOr<std::span<const float>> ParseSamplingWeights(const v1::Table& table,
                                                            const v1::Tensor& weights,
                                                            int64_t count, Arena& arena,
                                                            Threads threads) {
  auto values = ParseFloats(weights, "weights", arena, threads, Sign::kNotNegative);
  RETURN_IF_ERROR(About(table, values.status()));
  if (std::ssize(*values) == count) return values;
  return About(table, Invalid("there are ", values->size(), " weights for ", count, " ids"));
}

absl::Status AboutRequest(size_t index, const absl::Status& status) {
  return Prefixed(status, "requests[", index, "]: ");
}

absl::Status ForEachUpsert(const v1::BatchUpsertRequest& batch,
                           absl::FunctionRef<absl::Status(const v1::UpsertRequest&)> take) {
  RETURN_IF_ERROR(CheckLimit("requests", batch.requests_size(), kMaxFeatures));
  for (int i = 0; i < batch.requests_size(); ++i) {
    if (batch.requests(i).has_write_id()) {
      return Invalid("requests[", i, "] has a write_id: give it to the whole batch");
    }
    RETURN_IF_ERROR(AboutRequest(i, take(batch.requests(i))));
  }
  return absl::OkStatus();
}

}  // namespace embedserve
