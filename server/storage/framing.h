// What all files of the data directory have in common.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"
#include "server/storage/file_system.h"

namespace embedserve::server {

// Covers the row math too, since a log is replayed through it.
inline constexpr uint64_t kFormatVersion = 1;

uint64_t Checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

absl::Status Damaged(const File& file, int64_t offset, absl::string_view what);

// The start of every file.
struct FileHeader {
  using Magic = std::array<char, 8>;

  static FileHeader New(Magic magic, uint64_t tag = 0);
  static absl::StatusOr<FileHeader> Read(File& file, Magic magic);

  Magic magic;
  uint64_t version;
  uint64_t tag;  // Its meaning depends on the kind of file.
  uint64_t checksum;
};

// A message followed by its size and checksum, to end a file with.
std::string Trailer(const google::protobuf::MessageLite& message);
absl::Status ReadTrailer(File& file, google::protobuf::MessageLite& message);

// A whole file that is a header and such a message.
std::string Framed(FileHeader::Magic magic, const google::protobuf::MessageLite& message);
absl::Status ReadFramed(File& file, FileHeader::Magic magic,
                        google::protobuf::MessageLite& message);

}  // namespace embedserve::server
