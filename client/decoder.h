// Parses replies, copying each tensor's data once: from gRPC's slices into the result.
#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "embedserve/array.h"

namespace embedserve {

// Parses one message, and keeps its tensors' data apart from it.
class Decoder {
 public:
  // Makes `data` the place for `tensor` of the message to be parsed, if it has `size` bytes.
  void Place(const v1::Tensor& tensor, std::shared_ptr<void> data, size_t size);

  absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

  // `tensor` is part of the parsed message. If it is unset, the array is absent.
  absl::StatusOr<Array> Take(const v1::Tensor& tensor);
  // Its data, which stays here.
  absl::string_view Peek(const v1::Tensor& tensor) const;

 private:
  struct Data {
    std::shared_ptr<void> buffer;
    size_t size = 0;
  };

  absl::Status ParseFields(google::protobuf::io::CodedInputStream& input,
                           google::protobuf::Message& message);
  absl::Status ReadData(google::protobuf::io::CodedInputStream& input, int size, Data& data);

  absl::flat_hash_map<const google::protobuf::Message*, Data> data_;
};

}  // namespace embedserve
