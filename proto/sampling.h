// The checked form of a request for a sample.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/checks.h"

namespace embedserve {

// Points into the message and the arena.
struct SampleForm {
  static absl::StatusOr<SampleForm> Of(const v1::SampleRequest& request, FindTable find,
                                       Arena& arena, Threads threads);

  // How many lists of `count` draws there are.
  int64_t rows() const { return table != nullptr ? 1 : std::ssize(offsets) - 1; }
  // Whether a table with this many rows has enough.
  absl::Status CheckSize(int64_t size) const;

  int64_t count = 0;
  uint64_t seed = 0;  // A fresh one, if the request has none.
  bool distinct = false;
  bool packed = false;
  int64_t reply_bytes = 0;

  const v1::Table* table = nullptr;
  Ints exclude;
  Ints given_ids;
  v1::Dtype dtype = v1::DTYPE_FLOAT32;  // Of the drawn rows.

  // Without a table.
  std::span<const float> weights;
  std::span<const uint32_t> offsets;  // Where each row starts, and then their end.
  bool one_row = true;                // The reply has one dimension.
};

// The refusal of a sample that ran out after `found` of its `count` draws.
absl::Status NothingLeft(int64_t count, int64_t found);

}  // namespace embedserve
