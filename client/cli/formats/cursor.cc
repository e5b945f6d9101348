#include "client/cli/formats/cursor.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "client/cli/formats/fields.h"
#include "proto/status.h"

namespace embedserve::formats {
namespace {

// The position of the first CR or LF, or else the size. Each search is a memchr, kept short so
// that a file with only one of the two is not searched far for the other at every line.
size_t FindLineEnd(absl::string_view text) {
  constexpr size_t kStride = 1024;
  for (size_t begin = 0; begin < text.size(); begin += kStride) {
    const absl::string_view part = text.substr(begin, kStride);
    const size_t feed = part.find('\n');
    const size_t end = std::min(feed, part.substr(0, feed).find('\r'));
    if (end != absl::string_view::npos) return begin + end;
  }
  return text.size();
}

}  // namespace

absl::StatusOr<absl::string_view> Cursor::Peek() {
  const int64_t wanted = std::min(kWindowBytes, remaining());
  if (offset_ + wanted > buffer_offset_ + std::ssize(buffer_)) {
    buffer_offset_ = offset_;
    buffer_.resize(std::min(8 * kWindowBytes, remaining()));
    RETURN_IF_ERROR(file_->Read(offset_, std::ssize(buffer_), buffer_.data()));
  }
  return absl::string_view(buffer_).substr(offset_ - buffer_offset_, wanted);
}

absl::StatusOr<absl::string_view> Cursor::NextLine() {
  absl::string_view line;
  while (line.empty() && remaining() > 0) {
    ASSIGN_OR_RETURN(const absl::string_view text, Peek());
    const int64_t end = FindLineEnd(text);
    ++line_number_;
    if (end + 1 >= kWindowBytes) {
      return Invalid("line ", line_number_, " is longer than any row of word vectors");
    }
    Skip(std::min(end + (absl::StartsWith(text.substr(end), "\r\n") ? 2 : 1), remaining()));
    line = WithoutTrailingBlanks(text.substr(0, end));
  }
  return line;
}

}  // namespace embedserve::formats
