#include "server/rpc/parse_cost.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

namespace embedserve::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormat;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

constexpr int64_t kFieldBytes = 128;  // It may be a message.
constexpr int64_t kGrowth = 3;        // A list doubles as it fills, and its old copies stay.

// Each returns whether to go on. What is malformed ends the count, as it will the parse.
struct Tally {
  bool Message(const Descriptor& type) {
    while (const uint32_t tag = in.ReadTag()) {
      if (!Add(kFieldBytes) || !Field(type, tag)) return false;
    }
    return true;
  }

  bool Field(const Descriptor& type, uint32_t tag) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (wire == WireFormatLite::WIRETYPE_START_GROUP ||
        wire == WireFormatLite::WIRETYPE_END_GROUP) {
      return true;  // A group's fields count one by one.
    }
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED || field == nullptr ||
        (field->message_type() == nullptr && !field->is_packable())) {
      return WireFormatLite::SkipField(&in, tag);
    }
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size)) return false;
    if (field->is_packable() &&
        WireFormat::WireTypeForFieldType(field->type()) != WireFormatLite::WIRETYPE_VARINT) {
      return in.Skip(size) && Add(kGrowth * size);
    }
    const CodedInputStream::Limit outer = in.PushLimit(size);
    const bool whole = field->is_packable() ? Numbers() : Message(*field->message_type());
    in.PopLimit(outer);
    return whole;
  }

  bool Numbers() {
    for (uint64_t number = 0; in.BytesUntilLimit() > 0;) {
      if (!in.ReadVarint64(&number) || !Add(kGrowth * sizeof number)) return false;
    }
    return true;
  }

  bool Add(int64_t more) { return (bytes += more) <= most; }

  CodedInputStream in;
  const int64_t most;
  int64_t bytes = 0;
};

}  // namespace

int64_t ParseCost(grpc::ByteBuffer& message, const Descriptor& type, int64_t most) {
  grpc::ProtoBufferReader reader(&message);
  Tally tally{CodedInputStream(&reader), most};
  tally.Message(type);
  return tally.bytes;
}

}  // namespace embedserve::server
