#include "server/storage/segment.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "proto/random_id.h"
#include "proto/status.h"
#include "server/storage/framing.h"

namespace embedserve::server {
namespace {

constexpr FileHeader::Magic kMagic = {'E', 'M', 'B', 'S', 'L', 'O', 'G', '\n'};

enum class Kind : uint32_t {
  kWrite = 0x54495257,   // "WRIT"
  kSynced = 0x434e5953,  // "SYNC"
  kSeal = 0x4c414553,    // "SEAL"
};

constexpr size_t kHeaderBytes = 48;

}  // namespace

struct Segment::Header {
  Kind kind;
  uint32_t zero;
  uint64_t size;
  int64_t synced;
  int64_t unix_micros;
  uint64_t payload_checksum;
  uint64_t checksum;
};

absl::StatusOr<Record> Record::Make(size_t size, kernels::MemoryPool& memory,
                                    absl::FunctionRef<void(std::byte*)> fill) {
  Record record;
  ASSIGN_OR_RETURN(record.bytes_, memory.Allocate(kHeaderBytes + size));
  fill(record.bytes_.get() + kHeaderBytes);
  record.size_ = size;
  record.checksum_ = Checksum({record.bytes_.get() + kHeaderBytes, size});
  return record;
}

std::span<const std::byte> Record::payload() const { return {bytes_.get() + kHeaderBytes, size_}; }

Segment::Segment(std::shared_ptr<File> file, uint64_t salt)
    : file_(std::move(file)), salt_(salt), size_(sizeof(FileHeader)), synced_(size_) {
  static_assert(sizeof(Header) == kHeaderBytes);
}

absl::StatusOr<Segment> Segment::Create(FileSystem& files, const Path& path) {
  const FileHeader header = FileHeader::New(kMagic, RandomId());
  RETURN_IF_ERROR(ReplaceFile(files, path, BytesOf(header)));
  ASSIGN_OR_RETURN(auto file, files.Open(path, FileSystem::Mode::kUpdate));
  return Segment(std::move(file), header.tag);
}

absl::StatusOr<Segment> Segment::Open(FileSystem& files, const Path& path, Replay replay) {
  ASSIGN_OR_RETURN(auto file, files.Open(path, FileSystem::Mode::kUpdate));
  ASSIGN_OR_RETURN(const FileHeader header, FileHeader::Read(*file, kMagic));
  ASSIGN_OR_RETURN(const int64_t file_size, file->Size());
  Segment segment(std::move(file), header.tag);
  RETURN_IF_ERROR(segment.ReadRecords(file_size, replay));
  if (!segment.sealed_) RETURN_IF_ERROR(segment.CheckTail(file_size));
  return segment;
}

// The salt and the offset keep a client's data from passing for a header.
uint64_t Segment::ChecksumOf(const Header& header, int64_t offset) const {
  return Checksum(BytesOf(header).first(offsetof(Header, checksum)), salt_ + offset);
}

absl::Status Segment::ReadRecords(int64_t file_size, Replay replay) {
  std::vector<std::byte> payload;
  while (!sealed_ && file_size - size_ >= int64_t{kHeaderBytes}) {
    Header header{};
    RETURN_IF_ERROR(file_->Read(size_, WritableBytesOf(header)));
    const int64_t start = size_ + int64_t{kHeaderBytes};
    if (header.checksum != ChecksumOf(header, size_) ||
        header.size > static_cast<uint64_t>(file_size - start)) {
      break;
    }
    if (header.kind == Kind::kWrite) {
      payload.resize(header.size);
      RETURN_IF_ERROR(file_->Read(start, payload));
      if (Checksum(payload) != header.payload_checksum) break;
      RETURN_IF_ERROR(Prefixed(replay(payload, header.unix_micros), "cannot replay ",
                               file_->path().string(), " at offset ", size_, ": "));
      payloads_end_ = start + std::ssize(payload);
    }
    sealed_ = header.kind == Kind::kSeal;
    size_ = start + static_cast<int64_t>(header.size);
  }
  return absl::OkStatus();
}

// Looks past the last good record for one that says that the bad one had been on disk.
absl::Status Segment::CheckTail(int64_t file_size) const {
  constexpr int64_t kWindow = 1 << 20;
  std::vector<std::byte> bytes;
  for (int64_t base = size_; base < file_size; base += kWindow) {
    bytes.resize(std::min<int64_t>(kWindow + kHeaderBytes - 1, file_size - base));
    RETURN_IF_ERROR(file_->Read(base, bytes));
    for (int64_t i = 0; i + int64_t{kHeaderBytes} <= std::ssize(bytes); ++i) {
      Header header{};
      std::memcpy(&header, &bytes[i], sizeof header);
      if (header.synced > size_ && header.synced <= base + i &&
          header.checksum == ChecksumOf(header, base + i)) {
        return Damaged(*file_, size_, "a record that had been synced fails its checksum");
      }
    }
  }
  if (size_ < file_size) {
    spdlog::warn("dropping the torn last {} bytes of {}", file_size - size_,
                 file_->path().string());
  }
  return absl::OkStatus();
}

absl::Status Segment::Write(Header header, std::span<std::byte> bytes, bool bulk) {
  header.synced = synced_;
  if (header.kind != Kind::kWrite) header.unix_micros = absl::ToUnixMicros(absl::Now());
  header.checksum = ChecksumOf(header, size_);
  std::ranges::copy(BytesOf(header), bytes.begin());
  const absl::Status status = bulk ? file_->WriteBulk(size_, bytes) : file_->Write(size_, bytes);
  if (status.ok()) {
    size_ += std::ssize(bytes);
  } else {
    file_->Truncate(size_).IgnoreError();  // It only frees space: a part of a record is no record.
  }
  return status;
}

absl::Status Segment::PadToPage() {
  const size_t filling = -(size_ + kHeaderBytes) % kPageBytes;
  std::vector<std::byte> bytes(kHeaderBytes + filling);
  return Write({.kind = Kind::kSynced, .size = filling}, bytes);
}

absl::Status Segment::Append(Record& record, bool sync_follows) {
  const bool bulk = sync_follows && record.size_ >= kBulkBytes;
  if (bulk) RETURN_IF_ERROR(PadToPage());
  RETURN_IF_ERROR(Write({.kind = Kind::kWrite,
                         .size = record.size_,
                         .unix_micros = record.unix_micros,
                         .payload_checksum = record.checksum_},
                        {record.bytes_.get(), kHeaderBytes + record.size_}, bulk));
  payloads_end_ = size_;
  return absl::OkStatus();
}

void Segment::MarkSynced(int64_t size) {
  synced_ = size;
  std::array<std::byte, kHeaderBytes> bytes{};
  Write({.kind = Kind::kSynced}, bytes).IgnoreError();  // The next record will say the same.
}

absl::Status Segment::Seal() {
  std::array<std::byte, kHeaderBytes> bytes{};
  return Write({.kind = Kind::kSeal}, bytes);
}

}  // namespace embedserve::server
