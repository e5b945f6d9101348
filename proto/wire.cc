#include "proto/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "proto/tensor.h"

namespace embedserve {
namespace {

// Below this, a copy is cheaper than a slice of its own.
constexpr size_t kLendFromBytes = 4096;

using google::protobuf::io::CodedOutputStream;
using Owner = std::shared_ptr<const void>;

}  // namespace

WireMessage::WireMessage(const google::protobuf::MessageLite& message) {
  Copy(message, message.ByteSizeLong());
}

void WireMessage::AddMessage(int field, const google::protobuf::MessageLite& inner) {
  const size_t size = inner.ByteSizeLong();
  AddFieldHeader(field, size);
  Copy(inner, size);
}

void WireMessage::AddMessage(int field, WireMessage inner) {
  AddFieldHeader(field, inner.size());
  for (Loan& loan : inner.loans_) {
    loans_.push_back({copied_.size() + loan.position, std::move(loan.slice)});
  }
  copied_ += inner.copied_;
  lent_bytes_ += inner.lent_bytes_;
}

void WireMessage::AddTensor(int field, const v1::Tensor& header, const void* data, size_t size,
                            Owner owner) {
  static_assert(v1::Tensor::kDataFieldNumber < 16, "Its tag is one byte.");
  const size_t header_size = header.ByteSizeLong();
  AddFieldHeader(field, header_size + 1 + CodedOutputStream::VarintSize64(size) + size);
  Copy(header, header_size);
  AddFieldHeader(v1::Tensor::kDataFieldNumber, size);
  if (size >= kLendFromBytes) {
    const auto release = [](void* held) { delete static_cast<Owner*>(held); };
    loans_.push_back({copied_.size(), grpc::Slice(const_cast<void*>(data), size, release,
                                                  new Owner(std::move(owner)))});
    lent_bytes_ += size;
  } else if (size > 0) {
    copied_.append(static_cast<const char*>(data), size);
  }
}

void WireMessage::AddArray(int field, v1::Dtype dtype, std::span<const int64_t> shape, Owner data,
                           bool packed) {
  if (data == nullptr) return;
  const TensorView view = {
      dtype, data.get(),
      std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies())};
  v1::Tensor tensor;
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  if (packed) {
    tensor.set_dtype(dtype);
    return AddTensor(field, tensor, view.data, view.size * ElementSize(dtype), std::move(data));
  }
  const auto add = [](auto* values, auto elements) {
    values->Add(elements.begin(), elements.end());
  };
  if (dtype == v1::DTYPE_BOOL) {
    add(tensor.mutable_ints(), view.As<uint8_t>());
  } else if (dtype == v1::DTYPE_INT32) {
    add(tensor.mutable_ints(), view.As<int32_t>());
  } else if (dtype == v1::DTYPE_INT64) {
    add(tensor.mutable_ints(), view.As<int64_t>());
  } else {
    add(tensor.mutable_floats(), view.As<float>());
  }
  AddMessage(field, tensor);
}

grpc::ByteBuffer WireMessage::Finish() && {
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * loans_.size() + 1);
  size_t done = 0;
  for (Loan& loan : loans_) {
    slices.emplace_back(copied_.data() + done, loan.position - done);
    slices.push_back(std::move(loan.slice));
    done = loan.position;
  }
  if (done < copied_.size()) slices.emplace_back(copied_.data() + done, copied_.size() - done);
  return {slices.data(), slices.size()};
}

void WireMessage::AddFieldHeader(int field, size_t size) {
  constexpr int kLengthDelimited = 2;
  std::array<uint8_t, 16> header{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(field << 3 | kLengthDelimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  copied_.append(reinterpret_cast<const char*>(header.data()), end - header.data());
}

void WireMessage::Copy(const google::protobuf::MessageLite& message, size_t size) {
  copied_.resize(copied_.size() + size);
  (void)message.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(copied_.data() + copied_.size() - size));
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
