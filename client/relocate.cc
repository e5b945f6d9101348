#include "client/relocate.h"

#include <charconv>
#include <string>

#include "absl/strings/str_cat.h"

namespace embedserve {

absl::Status Relocated(const absl::Status& refusal, std::initializer_list<Offset> offsets) {
  if (refusal.ok()) return refusal;
  std::string message(refusal.message());
  for (const Offset& offset : offsets) {
    const std::string opening = absl::StrCat(offset.field, "[");
    for (size_t at = message.find(opening); at != std::string::npos;
         at = message.find(opening, at)) {
      at += opening.size();
      const char* digits = message.data() + at;
      int64_t position = 0;
      const auto [end, error] = std::from_chars(digits, message.data() + message.size(), position);
      if (error != std::errc()) continue;
      message.replace(at, end - digits, absl::StrCat(position + offset.begin));
    }
  }
  return {refusal.code(), message};
}

}  // namespace embedserve
