#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/formats/input_file.h"

namespace embedserve::formats {

// Walks forward through a file. A copy goes its own way. A view lasts until the next read.
class Cursor {
 public:
  // No line or row may be longer.
  static constexpr int64_t kWindowBytes = 512 << 10;

  explicit Cursor(Input file) : file_(std::move(file)) {}

  int64_t offset() const { return offset_; }
  int64_t remaining() const { return file_->size() - offset_; }
  // Of the last line read, from 1.
  int64_t line_number() const { return line_number_; }

  // The next kWindowBytes, or all that remain.
  absl::StatusOr<absl::string_view> Peek();
  void Skip(int64_t bytes) { offset_ += bytes; }

  // The next line that is not blank, without trailing blanks or its LF, CRLF or CR. It is empty
  // at the end of the file.
  absl::StatusOr<absl::string_view> NextLine();

 private:
  Input file_;
  std::string buffer_;
  int64_t buffer_offset_ = 0;
  int64_t offset_ = 0;
  int64_t line_number_ = 0;
};

}  // namespace embedserve::formats
