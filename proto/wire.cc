#include "proto/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <array>
#include <utility>

namespace embedserve {
namespace {

// Below this, a copy is cheaper than a slice of its own.
constexpr size_t kLendFromBytes = 4096;

using Owner = std::shared_ptr<const void>;

}  // namespace

WireMessage::WireMessage(const google::protobuf::MessageLite& message) {
  parts_.push_back({.copied = message.SerializeAsString()});
  size_ = parts_.back().copied.size();
}

void WireMessage::AddMessage(int field, WireMessage inner) {
  AddFieldHeader(field, inner.size_);
  for (Part& part : inner.parts_) {
    Copy(part.copied.data(), part.copied.size());
    size_ += part.lent.size();
    parts_.back().lent = std::move(part.lent);
  }
}

void WireMessage::AddTensor(int field, const v1::Tensor& header, const void* data, size_t size,
                            Owner owner) {
  WireMessage tensor(header);
  tensor.AddFieldHeader(v1::Tensor::kDataFieldNumber, size);
  if (size < kLendFromBytes) {
    tensor.Copy(data, size);
  } else {
    const auto release = [](void* held) { delete static_cast<Owner*>(held); };
    tensor.parts_.back().lent =
        grpc::Slice(const_cast<void*>(data), size, release, new Owner(std::move(owner)));
    tensor.size_ += size;
  }
  AddMessage(field, std::move(tensor));
}

grpc::ByteBuffer WireMessage::Finish() && {
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * parts_.size());
  for (Part& part : parts_) {
    slices.emplace_back(part.copied);
    if (part.lent.size() > 0) slices.push_back(std::move(part.lent));
  }
  return {slices.data(), slices.size()};
}

void WireMessage::AddFieldHeader(int field, size_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr int kLengthDelimited = 2;
  std::array<uint8_t, 16> header{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(field << 3 | kLengthDelimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  Copy(header.data(), end - header.data());
}

void WireMessage::Copy(const void* data, size_t size) {
  if (parts_.empty() || parts_.back().lent.size() > 0) parts_.emplace_back();
  if (size > 0) parts_.back().copied.append(static_cast<const char*>(data), size);
  size_ += size;
}

bool ParseMessage(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  bool parsed = false;
  {
    grpc::ProtoBufferReader reader(&buffer);
    parsed = reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
  }
  buffer.Clear();
  return parsed;
}

}  // namespace embedserve
