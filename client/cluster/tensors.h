// The arrays that a router makes, and those that it gets from cells.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/buffers.h"
#include "client/cluster/courier.h"
#include "client/decoder.h"
#include "embedserve/array.h"
#include "proto/status.h"
#include "proto/tensor.h"
#include "proto/wire.h"

namespace embedserve {

// Uninitialised.
inline absl::StatusOr<Array> NewArray(v1::Dtype dtype, Extents shape) {
  int64_t bytes = ElementSize(dtype);
  for (const int64_t extent : shape) bytes *= extent;
  ASSIGN_OR_RETURN(std::shared_ptr<void> buffer, AllocateBuffer(bytes));
  return Array(dtype, std::move(buffer), std::move(shape));
}

inline char* BytesOf(const Array& array) { return static_cast<char*>(array.data()); }

inline std::shared_ptr<void> OwnerOf(const Array& array) {
  return {std::make_shared<Array>(array), array.data()};
}

// Unless it is absent.
inline void AddArray(WireMessage& message, int field, const Array& array, bool packed) {
  if (!array.present()) return;
  message.AddArray(field, array.dtype(), {array.shape().data(), array.shape().size()},
                   OwnerOf(array), packed);
}

// Makes `tensor` one of `count` elements, to be filled in.
template <class T>
T* Resize(v1::Tensor& tensor, size_t count) {
  tensor.set_dtype(kDtypeOf<T>);
  tensor.mutable_data()->resize(count * sizeof(T));
  return reinterpret_cast<T*>(tensor.mutable_data()->data());
}

// The elements of a packed tensor in the parcel's answer, which must have that many.
template <class T>
absl::StatusOr<const T*> Expect(const Parcel& parcel, const v1::Tensor& tensor, size_t count) {
  const absl::string_view data =
      parcel.decoder ? parcel.decoder->Peek(tensor) : absl::string_view(tensor.data());
  if (data.size() != count * sizeof(T))
    return absl::InternalError("a cell's answer does not fit the call");
  return reinterpret_cast<const T*>(data.data());
}

}  // namespace embedserve
