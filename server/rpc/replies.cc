#include "server/rpc/replies.h"

namespace embedserve::server {
namespace {

void AddArray(WireMessage& message, int field, const Array& array, bool packed) {
  message.AddArray(field, array.dtype, array.shape, array.data, packed);
}

}  // namespace

WireMessage Encode(const Lookup::Result& result, const v1::SharedRange* into) {
  WireMessage message;
  if (into == nullptr) {
    AddArray(message, v1::LookupResponse::kValuesFieldNumber, result.values, result.packed);
  } else {
    v1::Tensor values;
    values.set_dtype(result.values.dtype);
    values.mutable_shape()->Add(result.values.shape.begin(), result.values.shape.end());
    *values.mutable_shared() = *into;
    values.mutable_shared()->set_bytes(static_cast<int64_t>(result.values.bytes()));
    message.AddMessage(v1::LookupResponse::kValuesFieldNumber, values);
  }
  AddArray(message, v1::LookupResponse::kLengthsFieldNumber, result.lengths, result.packed);
  AddArray(message, v1::LookupResponse::kFoundFieldNumber, result.found, result.packed);
  return message;
}

WireMessage Encode(const Sample::Result& result) {
  using Response = v1::SampleResponse;
  WireMessage message;
  AddArray(message, Response::kIdsFieldNumber, result.ids, result.packed);
  AddArray(message, Response::kLogProbsFieldNumber, result.log_probs, result.packed);
  AddArray(message, Response::kRowsFieldNumber, result.rows, result.packed);
  AddArray(message, Response::kGivenLogProbsFieldNumber, result.given_log_probs, result.packed);
  return message;
}

WireMessage Encode(std::span<const std::unique_ptr<Sample>> samples) {
  WireMessage message;
  for (const auto& sample : samples) {
    message.AddMessage(v1::BatchSampleResponse::kResponsesFieldNumber, Encode(sample->result()));
  }
  return message;
}

WireMessage Encode(const ScanPage::Result& result) {
  using Response = v1::ScanResponse;
  Response header;
  header.set_table(result.table);
  WireMessage message(header);
  AddArray(message, Response::kIdsFieldNumber, result.ids, result.packed);
  AddArray(message, Response::kRowsFieldNumber, result.rows, result.packed);
  AddArray(message, Response::kOptimizerStateFieldNumber, result.optimizer_state, result.packed);
  return message;
}

}  // namespace embedserve::server
