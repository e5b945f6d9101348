// Turns messages into gRPC buffers and back. Large tensors go out without being copied, and the
// result is still plain protobuf.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "embedserve/v1/tensor.pb.h"

namespace embedserve {

// The largest message that either end sends or accepts.
inline constexpr int kMaxMessageBytes = (1 << 30) + (1 << 20);

// Clients may ping this often, and the server accepts it.
inline constexpr int kKeepaliveMillis = 20'000;

// A serialised message under construction.
class WireMessage {
 public:
  WireMessage() = default;
  explicit WireMessage(const google::protobuf::MessageLite& message);

  // Each appends `inner` as the message field numbered `field`.
  void AddMessage(int field, const google::protobuf::MessageLite& inner);
  void AddMessage(int field, WireMessage inner);

  // Appends a tensor field: `header` with `size` bytes at `data` as its data. Unless they are few,
  // the bytes are lent, not copied. `owner` is released, on any thread, once gRPC has done with
  // them, which can be after the call has ended.
  void AddTensor(int field, const v1::Tensor& header, const void* data, size_t size,
                 std::shared_ptr<const void> owner);
  // Appends an array of a reply, unless `data` is null: lent if `packed`, and else readable.
  void AddArray(int field, v1::Dtype dtype, std::span<const int64_t> shape,
                std::shared_ptr<const void> data, bool packed);

  size_t size() const { return copied_.size() + lent_bytes_; }
  grpc::ByteBuffer Finish() &&;

 private:
  struct Loan {
    size_t position;  // In `copied_`.
    grpc::Slice slice;
  };

  void AddFieldHeader(int field, size_t size);
  // `size` is the message's ByteSizeLong.
  void Copy(const google::protobuf::MessageLite& message, size_t size);

  std::string copied_;
  std::vector<Loan> loans_;
  size_t lent_bytes_ = 0;
};

// Parses and empties `buffer`. Returns false if it is not such a message.
bool ParseMessage(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message);

}  // namespace embedserve
