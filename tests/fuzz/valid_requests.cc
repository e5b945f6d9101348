#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/small_server.h"

namespace embedserve::fuzz {
namespace {

RequestsInput Requests(const std::vector<const char*>& texts) {
  RequestsInput input;
  for (const char* text : texts) FromText(text, *input.add_requests());
  return input;
}

}  // namespace

const RequestsInput& FirstRequests() {
  static const RequestsInput kRequests = Requests({
      R"(create_table {table {name: "a" rows: 7 dim: 2 dtype: DTYPE_FLOAT16 partitions: 3
                              padding_idx: 0 optimizer {adam {}}}})",
      R"(create_table {table {name: "b" rows: 4 dim: 2 max_norm: 1 scale_grad_by_freq: true
                              optimizer {rowwise_adagrad {}}}})",
      R"(create_table {table {name: "h" dim: 2 dtype: DTYPE_BFLOAT16 partitions: 2 max_rows: 5
                              evict: true ttl_seconds: 60 admit_after: 2 admission_keys: 8
                              optimizer {adagrad {}}}})",
      R"(upsert {table: "h" ids {ints: [1, 2, -3]} rows {floats: [1, 2, 3, 4, 5, 6]}})",
      R"(set_sampling_weights {table: "a" ids {ints: [1, 2, 5]} weights {floats: [1, 0.5, 900]}})",
      R"(quantize_table {table: "b" into: "q"})",
  });
  return kRequests;
}

const std::vector<RequestsInput>& ValidRequests() {
  static const std::vector<RequestsInput> kRequests = {
      Requests({R"(create_table {table {name: "n" rows: 3 dim: 2 zero_padding: true padding_idx: -1
                     initializer {uniform {low: -1 high: 1}}
                     optimizer {learning_rate: 0.5 weight_decay: 0.1 sgd {}}}})",
                R"(push {batch {features {table: "n"} ids {ints: 1}} gradients {floats: [1, 2]}})",
                R"(drop_table {table: "b" write_id {client: 1 sequence: 1}})"}),
      Requests({R"(create_table {table {name: "n@1" dim: 2 share {index: 1 count: 2} seed: 1
                     initializer {normal {mean: 1 stddev: 2}} optimizer {adam {beta1: 0.5}}}})",
                R"(lookup {batch {features {table: "n@1"} ids {ints: 1}} miss: MISS_INITIAL})"}),
      Requests({R"(quantize_table {table: "b" into: "q" dtype: DTYPE_INT4 replace: true})",
                R"(quantize_table {table: "h" into: "n"})",
                R"(scan {table: "q" more_tables: ["a", "h"] include_optimizer_state: true})"}),
      Requests({R"(batch_upsert {
                     requests {table: "q" ids {ints: [1, 1]} rows {floats: [1, 2, 3, 4]}}
                     requests {table: "h" ids {dtype: DTYPE_INT32 data: "\7\0\0\0"}
                               rows {dtype: DTYPE_FLOAT16 shape: [1, 2] data: "\0<\0@"}}})",
                R"(erase {table: "h" ids {ints: [2, 9]}})"}),
      Requests({R"(import_table {table {name: "b" rows: 4 dim: 2} replace: true
                     rows {floats: [1, 2, 3, 4]}})",
                R"(import_table {rows {floats: [5, 6, 7, 8]} commit: true})"}),
      Requests({R"(import_table {table {name: "n" dim: 1} ids {ints: [5, -5]} rows {floats: [1, 2]}
                     commit: true})"}),
      Requests({R"(lookup {batch {features {table: "a" pooling: POOLING_MEAN bags: 2}
                     features {table: "h" pooling: POOLING_MAX bags: 1} features {table: "q" bags: 1}
                     ids {ints: [0, 1, 2, 1, 8, 3]} lengths {ints: [3, 0, 2, 1]}
                     select {ints: [3, 0, 0, 2]}} dtype: DTYPE_BFLOAT16})"}),
      Requests({R"(lookup {batch {features {table: "a" pooling: POOLING_SUM} ids {ints: [1, 2]}
                     lengths {ints: 2} weights {floats: [2, 3]}} packed: true})"}),
      Requests({R"(set_sampling_weights {table: "h" skip_missing: true ids {ints: [1, 2, 4]}
                     weights {floats: [1, 2, 3]}})",
                R"(sample {table: "h" count: 2 seed: 1 given_ids {ints: [1, 9]}})"}),
      Requests({R"(batch_sample {
                     requests {table: "a" count: 2 seed: 1 distinct: true exclude {ints: 5}
                               include_rows: true}
                     requests {table: "b" count: 3 seed: 2 distinct: true}
                     requests {weights {floats: [1, 0, 0, 1, 1]} lengths {ints: [2, 3]} count: 1
                               seed: 3}})"}),
      Requests({R"(push {batch {features {table: "b" pooling: POOLING_SUM}
                     features {table: "h" pooling: POOLING_SUM} ids {ints: [1, 1, 7, 7, 2]}
                     lengths {ints: [2, 3]} weights {floats: [1, 2, 3, 4, 5]} select {ints: [1, 0]}}
                     gradients {floats: [1, 2, 3, 4]} learning_rate: 0.5
                     write_id {client: 1 sequence: 2 first_attempt: true}})"}),
      Requests({R"(push {batch {features {table: "a"} ids {ints: 1}} gradients {floats: [1, 2]}
                     piece {step_id: 1}})",
                R"(measure_step {step_id: 1 pieces: 1})", R"(commit_step {step_id: 1 pieces: 1})"}),
      Requests({R"(push {batch {features {table: "h"} ids {ints: 1}} gradients {floats: [1, 2]}
                     piece {step_id: 2}})",
                R"(commit_step {step_id: 2 pieces: 1 scale: 0.5 rank {world_size: 2}
                     learning_rates {key: "h" value: 0.1}})",
                R"(push {batch {features {table: "h"} features {table: "a"} ids {ints: [1, 2]}}
                     gradients {floats: [1, 2, 3, 4]} piece {step_id: 2 rank: 1}})",
                R"(commit_step {step_id: 2 pieces: 1 scale: 0.5 rank {rank: 1 world_size: 2}
                     learning_rates {key: "h" value: 0.1}})"}),
      Requests({R"(create_snapshot {name: "n"})", R"(erase {table: "h" ids {ints: 1}})",
                R"(restore_snapshot {name: "n"})", R"(delete_snapshot {name: "n"})"}),
  };
  return kRequests;
}

}  // namespace embedserve::fuzz
