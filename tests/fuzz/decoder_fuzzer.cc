// The client's parser of replies, against protobuf's own.
#include <google/protobuf/stubs/logging.h>

#include "client/buffers.h"
#include "client/decoder.h"
#include "proto/status.h"
#include "proto/tensor.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/mutator.h"

namespace embedserve::fuzz {
namespace {

using google::protobuf::Message;

// The only replies that have tensors.
std::unique_ptr<Message> NewReply(const std::string& type) {
  if (type == "sample") return std::make_unique<v1::BatchSampleResponse>();
  if (type == "scan") return std::make_unique<v1::ScanResponse>();
  if (type == "exchange") return std::make_unique<v1::ExchangeResponse>();
  return std::make_unique<v1::LookupResponse>();
}

grpc::ByteBuffer InSlices(const std::string& bytes, size_t each) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += each) slices.emplace_back(bytes.substr(at, each));
  return {slices.data(), slices.size()};
}

std::string Seed(const std::string& type, const std::string& text) {
  const std::unique_ptr<Message> reply = NewReply(type);
  FromText(text, *reply);
  ReplyInput input;
  input.set_type(type);
  input.set_bytes(reply->SerializeAsString());
  input.set_slice(5);
  return ToText(input);
}

// Moves the data that the decoder has kept apart back into the tensor.
absl::Status PutBack(Decoder& decoder, v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const Array array, decoder.Take(tensor));
  if (!array.present()) return absl::OkStatus();
  tensor.set_data(static_cast<const char*>(array.data()),
                  array.size() * ElementSize(array.dtype()));
  return absl::OkStatus();
}

}  // namespace

std::unique_ptr<Message> NewInput() { return std::make_unique<ReplyInput>(); }

std::vector<std::string> Seeds() {
  const std::string values = R"({dtype: DTYPE_FLOAT32 shape: [2, 1] data: "12345678"})";
  const std::string ids = R"({dtype: DTYPE_INT64 data: "abcdefgh"})";
  const std::string lookup = "values" + values + "found {dtype: DTYPE_BOOL data: '\1'}";
  return {
      Seed("lookup", lookup) + "placed: 8",
      Seed("sample", "responses {ids" + ids + "} responses {log_probs" + values + "}"),
      Seed("scan", "table: 't' ids" + ids + "rows" + values),
      Seed("exchange", "lookup {" + lookup + "}"),
      Seed("exchange", "push {saturated: 3}"),
  };
}

absl::Status Test(const Message& input) {
  const google::protobuf::LogSilencer silencer;  // It logs each string that is not UTF-8.
  const auto& reply = dynamic_cast<const ReplyInput&>(input);
  const std::unique_ptr<Message> ours = NewReply(reply.type());
  const std::unique_ptr<Message> theirs = NewReply(reply.type());
  const bool valid = theirs->ParseFromString(reply.bytes());

  Decoder decoder;
  auto* lookup = dynamic_cast<v1::LookupResponse*>(ours.get());
  if (lookup != nullptr && reply.has_placed() &&
      dynamic_cast<v1::LookupResponse&>(*theirs).has_values()) {
    const size_t size = reply.placed() % 256;
    decoder.Place(*lookup->mutable_values(), AllocateBuffer(size).value(), size);
  }
  grpc::ByteBuffer bytes = InSlices(reply.bytes(), size_t{reply.slice()} + 1);
  const absl::Status parsed = decoder.Parse(bytes, *ours);
  Check(parsed.ok() || !valid, "it parses all that protobuf does");
  RETURN_IF_ERROR(parsed);
  for (Message* part : Parts(*ours)) {
    if (auto* tensor = dynamic_cast<v1::Tensor*>(part)) RETURN_IF_ERROR(PutBack(decoder, *tensor));
  }
  if (!valid) return absl::OkStatus();
  for (Message* part : Parts(*theirs)) {
    auto* tensor = dynamic_cast<v1::Tensor*>(part);
    if (tensor != nullptr && !IsPacked(*tensor)) tensor->clear_data();  // It counts as absent.
  }
  CheckSame(ToText(*ours), ToText(*theirs), "it gets what protobuf does");
  return absl::OkStatus();
}

}  // namespace embedserve::fuzz
