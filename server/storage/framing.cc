#include "server/storage/framing.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <climits>

#include "proto/status.h"
#include "server/storage/checksum_avx2.h"

namespace embedserve::server {
namespace {

struct Footer {
  uint64_t size;
  uint64_t checksum;
};

uint64_t ChecksumOf(const FileHeader& header) {
  return Checksum(BytesOf(header).first(offsetof(FileHeader, checksum)));
}

}  // namespace

uint64_t Checksum(std::span<const std::byte> bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") != 0)
    return ChecksumWithAvx2(bytes.data(), bytes.size(), seed);
#endif
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

absl::Status Damaged(const File& file, int64_t offset, absl::string_view what) {
  return absl::DataLossError(
      absl::StrCat(file.path().string(), " is damaged at offset ", offset, ": ", what));
}

FileHeader FileHeader::New(Magic magic, uint64_t tag) {
  FileHeader header{magic, kFormatVersion, tag};
  header.checksum = ChecksumOf(header);
  return header;
}

absl::StatusOr<FileHeader> FileHeader::Read(File& file, Magic magic) {
  FileHeader header{};
  RETURN_IF_ERROR(file.Read(0, WritableBytesOf(header)));
  if (header.magic != magic || header.checksum != ChecksumOf(header)) {
    return Damaged(file, 0, "its header is wrong");
  }
  if (header.version != kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat(file.path().string(), " has format version ", header.version,
                     ", which needs a newer embedserve; this one reads ", kFormatVersion));
  }
  return header;
}

std::string Trailer(const google::protobuf::MessageLite& message) {
  std::string bytes = message.SerializeAsString();
  const Footer footer{bytes.size(), Checksum(std::as_bytes(std::span(bytes)))};
  return bytes.append(reinterpret_cast<const char*>(&footer), sizeof footer);
}

absl::Status ReadTrailer(File& file, google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  const int64_t end = size - int64_t{sizeof(Footer)};
  Footer footer{};
  if (end >= 0) RETURN_IF_ERROR(file.Read(end, WritableBytesOf(footer)));
  if (end < 0 || footer.size > static_cast<uint64_t>(end) || footer.size > INT_MAX) {
    return Damaged(file, size, "it is cut short");
  }
  std::string bytes(footer.size, '\0');
  const int64_t start = end - std::ssize(bytes);
  RETURN_IF_ERROR(file.Read(start, std::as_writable_bytes(std::span(bytes))));
  if (Checksum(std::as_bytes(std::span(bytes))) == footer.checksum &&
      message.ParseFromString(bytes)) {
    return absl::OkStatus();
  }
  return Damaged(file, start, "it is cut short, or its index fails its checksum");
}

std::string Framed(FileHeader::Magic magic, const google::protobuf::MessageLite& message) {
  const FileHeader header = FileHeader::New(magic);
  return Trailer(message).insert(0, reinterpret_cast<const char*>(&header), sizeof header);
}

absl::Status ReadFramed(File& file, FileHeader::Magic magic,
                        google::protobuf::MessageLite& message) {
  RETURN_IF_ERROR(FileHeader::Read(file, magic).status());
  return ReadTrailer(file, message);
}

}  // namespace embedserve::server
