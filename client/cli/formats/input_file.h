#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace embedserve::formats {

// A regular file, read at any offset. Errors leave naming it to the caller.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);

  explicit InputFile(int descriptor) : descriptor_(descriptor) {}
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  int64_t size() const { return size_; }

  // Fails unless it gets all `count` bytes.
  absl::Status Read(int64_t offset, int64_t count, char* bytes) const;
  // Stops at the end of the file.
  absl::StatusOr<std::string> ReadUpTo(int64_t offset, int64_t count) const;

 private:
  int descriptor_;
  int64_t size_ = 0;
};

using Input = std::shared_ptr<const InputFile>;

}  // namespace embedserve::formats
