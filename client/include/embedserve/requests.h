// Arguments and results of the data calls. Fields mean what they do in embedserve/v1/service.proto.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "embedserve/array.h"
#include "embedserve/v1/service.pb.h"

namespace embedserve {

struct Feature {
  std::string table;
  // The default is none: one row for each id.
  v1::Pooling pooling = v1::POOLING_UNSPECIFIED;
  // How many of the batch's bags are this feature's. Features without it split the rest equally.
  std::optional<int64_t> bags;
};

// One jagged tensor for all features, feature-major. Only `features` and `ids` are required.
struct Batch {
  std::vector<Feature> features;
  ArrayView ids;
  ArrayView lengths;
  ArrayView weights;
  ArrayView select;
};

struct LookupRequest {
  Batch batch;
  v1::Dtype dtype = v1::DTYPE_FLOAT32;
};

struct LookupResult {
  // [rows, dim] if all tables have one dim, and else flat.
  Array values;
  // Rows of each bag, if a feature is unpooled and the batch has `lengths` or `select`.
  Array lengths;
};

// Names one piece of a step that the caller stages and commits.
struct StepPiece {
  uint64_t step_id = 0;
  int32_t index = 0;
};

struct PushRequest {
  Batch batch;
  // One row for each row that Lookup returns for `batch`.
  ArrayView gradients;
  std::optional<double> learning_rate;
  // Stages the push for CommitStep. It is then sent as one message.
  std::optional<StepPiece> piece;
};

struct CommitStepRequest {
  uint64_t step_id = 0;
  // Zero drops the step.
  int32_t pieces = 0;
  std::optional<double> learning_rate;
};

struct UpsertRequest {
  std::string table;
  ArrayView ids;
  ArrayView rows;
};

struct WriteResult {
  // Values that were clamped to the range of the table's dtype.
  int64_t saturated = 0;
};

struct SetSamplingWeightsRequest {
  std::string table;
  ArrayView ids;
  ArrayView weights;
};

// Give either `table` or `weights`.
struct SampleRequest {
  std::string table;
  int64_t count = 0;
  std::optional<uint64_t> seed;
  bool distinct = false;
  ArrayView exclude;
  bool include_rows = false;
  ArrayView given_ids;
  ArrayView weights;
  ArrayView lengths;
  // Of the result's `rows`. The default is FLOAT32.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
};

struct SampleResult {
  Array ids;
  Array log_probs;
  Array rows;
  Array given_log_probs;
};

// Consecutive rows of one table.
struct ScanResult {
  std::string table;
  Array ids;
  Array rows;
  Array optimizer_state;
};

struct ScanRequest {
  std::vector<std::string> tables;
  bool include_optimizer_state = false;
  v1::Dtype dtype = v1::DTYPE_FLOAT32;
  // Gets the rows in order. An error that it returns ends the scan, as its result.
  std::function<absl::Status(ScanResult)> consume;
};

}  // namespace embedserve
