// One file of the log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/memory_pool.h"
#include "server/storage/file_system.h"

namespace embedserve::server {

// A record on its way to the log, with room for its header.
class Record {
 public:
  Record() = default;
  // Has `fill` write `size` bytes of payload, in whole pages from `memory`.
  static absl::StatusOr<Record> Make(size_t size, kernels::MemoryPool& memory,
                                     absl::FunctionRef<void(std::byte*)> fill);

  bool empty() const { return bytes_ == nullptr; }
  // Copies of the record share it.
  std::span<const std::byte> payload() const;

  int64_t unix_micros = 0;

 private:
  friend class Segment;

  kernels::Memory bytes_;
  size_t size_ = 0;
  uint64_t checksum_ = 0;
};

// Not thread-safe, apart from file().
//
// A record that does not check out could be a write that a crash tore, or damage. To tell them
// apart, every record says how much of the file was known to be on disk when it was written, and
// each sync is followed by a record that says just that.
class Segment {
 public:
  using Replay =
      absl::FunctionRef<absl::Status(std::span<const std::byte> payload, int64_t unix_micros)>;

  static absl::StatusOr<Segment> Create(FileSystem& files, const Path& path);
  // Replays every whole record. Appends then go after the last, over any torn tail.
  static absl::StatusOr<Segment> Open(FileSystem& files, const Path& path, Replay replay);

  // A failure leaves no record. A large one that is about to be synced skips the page cache.
  absl::Status Append(Record& record, bool sync_follows);
  // Notes that a sync has covered the first `size` bytes.
  void MarkSynced(int64_t size);
  // Ends the segment with a record that says that another follows.
  absl::Status Seal();

  const std::shared_ptr<File>& file() const { return file_; }
  int64_t size() const { return size_; }
  int64_t payloads_end() const { return payloads_end_; }
  bool sealed() const { return sealed_; }
  // Whether a record with a payload has been appended or found since the last MarkSynced.
  bool dirty() const { return synced_ < payloads_end_; }

 private:
  struct Header;

  Segment(std::shared_ptr<File> file, uint64_t salt);

  uint64_t ChecksumOf(const Header& header, int64_t offset) const;
  // `bytes` starts with room for `header`.
  absl::Status Write(Header header, std::span<std::byte> bytes, bool bulk = false);
  absl::Status PadToPage();
  absl::Status ReadRecords(int64_t file_size, Replay replay);
  absl::Status CheckTail(int64_t file_size) const;

  std::shared_ptr<File> file_;
  uint64_t salt_;
  int64_t size_;
  int64_t synced_;
  int64_t payloads_end_ = 0;
  bool sealed_ = false;
};

}  // namespace embedserve::server
