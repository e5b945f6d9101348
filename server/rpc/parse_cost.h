#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>

namespace embedserve::server {

// About how much more memory a message takes parsed than on the wire. That is next to nothing with
// packed tensors, but two bytes can ask for a hundred. It stops counting once it passes `most`.
int64_t ParseCost(grpc::ByteBuffer& message, const google::protobuf::Descriptor& type,
                  int64_t most);

}  // namespace embedserve::server
