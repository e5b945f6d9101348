// The checks of a request that need only its table's definition. A server makes them for its own
// tables, and a cluster's router before it cuts the request into parts.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/values.h"

namespace embedserve {

// Gives the completed definition of a table, which must outlive what is parsed with it.
using FindTable = absl::FunctionRef<absl::StatusOr<const v1::Table*>(absl::string_view name)>;

// `status`, saying which table it is about.
absl::Status About(const v1::Table& table, const absl::Status& status);
absl::Status NoSuchTable(absl::string_view name);
// NOT_FOUND for the key at this place in `field`.
absl::Status NoSuchKey(const v1::Table& table, absl::string_view field, int64_t index, int64_t key);

inline bool IsPadding(const v1::Table& table, int64_t id) {
  return table.has_padding_idx() && id == table.padding_idx();
}

// Names the first of ids [first, last) that is outside an indexed table.
absl::Status CheckIds(const v1::Table& table, const Ints& ids, int64_t first, int64_t last,
                      absl::string_view field);
absl::StatusOr<Ints> ParseIds(const v1::Table& table, const v1::Tensor& ids,
                              absl::string_view field);

// An upsert's row, or a sampling weight, for each of `count` ids.
absl::StatusOr<std::span<const float>> ParseRows(const v1::Table& table, const v1::Tensor& rows,
                                                 int64_t count, Arena& arena, Threads threads);
absl::StatusOr<std::span<const float>> ParseSamplingWeights(const v1::Table& table,
                                                            const v1::Tensor& weights,
                                                            int64_t count, Arena& arena,
                                                            Threads threads);

// `status`, saying which request of a batch it is about.
absl::Status AboutRequest(size_t index, const absl::Status& status);
// Stops at the first that `take` refuses.
absl::Status ForEachUpsert(const v1::BatchUpsertRequest& batch,
                           absl::FunctionRef<absl::Status(const v1::UpsertRequest&)> take);

}  // namespace embedserve
