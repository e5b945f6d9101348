#include "client/decoder.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <string>
#include <utility>

#include "client/buffers.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Marks the size of a place while the reply has put nothing there, so that its old bytes cannot
// pass for a result.
constexpr size_t kUnfilled = ~(SIZE_MAX >> 1);

absl::Status Malformed() { return absl::InternalError("the server's reply is malformed"); }

bool IsTensorData(const FieldDescriptor& field) {
  return field.containing_type() == v1::Tensor::descriptor() &&
         field.number() == v1::Tensor::kDataFieldNumber;
}

// The field that `tag` starts, if it is tensor data or a message, which may hold some.
const FieldDescriptor* FieldToEnter(const Message& message, uint32_t tag) {
  if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
    return nullptr;
  }
  const FieldDescriptor* field =
      message.GetDescriptor()->FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
  const bool enter = field != nullptr && (field->message_type() != nullptr || IsTensorData(*field));
  return enter ? field : nullptr;
}

Message& Child(Message& message, const FieldDescriptor* field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  return field->is_repeated() ? *reflection.AddMessage(&message, field)
                              : *reflection.MutableMessage(&message, field);
}

}  // namespace

void Decoder::Place(const v1::Tensor& tensor, std::shared_ptr<void> data, size_t size) {
  data_[&tensor] = {std::move(data), size};
}

absl::Status Decoder::Parse(grpc::ByteBuffer& bytes, Message& message) {
  grpc::ProtoBufferReader reader(&bytes);
  if (!reader.status().ok()) return Malformed();
  CodedInputStream input(&reader);
  (void)input.PushLimit(static_cast<int>(bytes.Length()));  // Never popped.
  for (auto& [tensor, place] : data_) place.size |= kUnfilled;
  absl::Status parsed = ParseFields(input, message);
  absl::erase_if(data_, [](const auto& entry) { return (entry.second.size & kUnfilled) != 0; });
  return parsed;
}

// NOLINTNEXTLINE(misc-no-recursion): only as deep as the schema, which has no cycle.
absl::Status Decoder::ParseFields(CodedInputStream& input, Message& message) {
  std::string others;  // The fields left to protobuf's own parser.
  {
    google::protobuf::io::StringOutputStream sink(&others);
    google::protobuf::io::CodedOutputStream output(&sink, /*do_eager_refresh=*/false);
    while (input.BytesUntilLimit() > 0) {
      const uint32_t tag = input.ReadTag();
      const FieldDescriptor* field = FieldToEnter(message, tag);
      if (field == nullptr) {
        if (!WireFormatLite::SkipField(&input, tag, &output)) return Malformed();
        continue;
      }
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size) || size > input.BytesUntilLimit()) return Malformed();
      const CodedInputStream::Limit outer = input.PushLimit(size);
      RETURN_IF_ERROR(IsTensorData(*field) ? ReadData(input, size, data_[&message])
                                           : ParseFields(input, Child(message, field)));
      input.PopLimit(outer);
    }
  }
  return others.empty() || message.MergeFromString(others) ? absl::OkStatus() : Malformed();
}

absl::Status Decoder::ReadData(CodedInputStream& input, int size, Data& data) {
  if (data.buffer == nullptr || std::cmp_not_equal(data.size & ~kUnfilled, size)) {
    ASSIGN_OR_RETURN(data.buffer, AllocateBuffer(size));
  }
  data.size = size;
  return input.ReadRaw(data.buffer.get(), size) ? absl::OkStatus() : Malformed();
}

absl::string_view Decoder::Peek(const v1::Tensor& tensor) const {
  const auto found = data_.find(&tensor);
  if (found == data_.end()) return {};
  return {static_cast<const char*>(found->second.buffer.get()), found->second.size};
}

absl::StatusOr<Array> Decoder::Take(const v1::Tensor& tensor) {
  if (!IsPacked(tensor)) {
    if (tensor.ints().empty() && tensor.floats().empty()) return Array();
    return Malformed();
  }
  const int element = ElementSize(tensor.dtype());
  if (element == 0) return Malformed();
  Data data = std::move(data_[&tensor]);
  if (data.buffer == nullptr) {
    ASSIGN_OR_RETURN(data.buffer, AllocateBuffer(0));
  }
  const auto size = static_cast<int64_t>(data.size) / element;
  Extents shape(tensor.shape().begin(), tensor.shape().end());
  if (shape.empty()) shape = {size};
  Array array(tensor.dtype(), std::move(data.buffer), std::move(shape));
  if (array.size() != size || data.size % element != 0) return Malformed();
  return array;
}

}  // namespace embedserve
