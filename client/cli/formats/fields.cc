#include "client/cli/formats/fields.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "client/cli/formats/reader.h"
#include "proto/status.h"

namespace embedserve::formats {
namespace {

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

absl::string_view Trimmed(absl::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  return WithoutTrailingBlanks(text);
}

bool ParseFloat(absl::string_view field, float& value) {
  if (field.size() > 1 && field[0] == '+' && field[1] != '-') field.remove_prefix(1);
  const char* end = field.data() + field.size();
  const auto [stop, error] = std::from_chars(field.data(), end, value);
  if (stop != end || error == std::errc::invalid_argument) return false;
  // from_chars does not tell a number that rounds to zero from one that overflows.
  if (error != std::errc()) value = std::strtof(std::string(field).c_str(), nullptr);
  return true;
}

const char* Advice(absl::string_view field) {
  if (absl::StrContains(field, '\0')) return "; the file is UTF-16, or is not text";
  if (field.find_first_of(",;|") == absl::string_view::npos) return "";
  return "; fields must be separated by spaces or tabs, and numbers have a decimal point";
}

}  // namespace

absl::string_view WithoutTrailingBlanks(absl::string_view text) {
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}

absl::string_view TakeLastField(absl::string_view& text) {
  const absl::string_view whole = WithoutTrailingBlanks(text);
  size_t begin = whole.size();
  while (begin > 0 && !IsBlank(whole[begin - 1])) --begin;
  text = {whole.data(), begin};
  return {whole.data() + begin, whole.size() - begin};
}

int64_t CountTrailingNumbers(absl::string_view text) {
  text = Trimmed(text);
  int64_t count = 0;
  for (float value = 0; ParseFloat(TakeLastField(text), value) && !text.empty();) ++count;
  return count;
}

bool IsFraction(absl::string_view field) {
  float value = 0;
  field = Trimmed(field);
  return ParseFloat(field, value) && field.find_first_of(".eE") != absl::string_view::npos;
}

absl::StatusOr<absl::string_view> ParseRow(absl::string_view line, std::span<float> values) {
  const auto too_few = [&](size_t found) {
    return Invalid("a token and ", values.size(), " values are needed, but it has ", found,
                   " fields");
  };
  for (size_t taken = 0; taken < values.size(); ++taken) {
    const absl::string_view field = TakeLastField(line);
    float& value = values[values.size() - 1 - taken];
    if (field.empty()) return too_few(taken);
    if (!ParseFloat(field, value)) {
      if (taken > 0 && Trimmed(line).empty()) return too_few(taken + 1);
      return Invalid(Quoted(field), " is not a number", Advice(field));
    }
    if (!std::isfinite(value)) return Invalid(Quoted(field), " is not a finite float32");
  }
  if (line.empty()) return too_few(values.size());
  const absl::string_view token = Trimmed(line);
  // Some vocabularies have a token that is itself blank, or empty.
  return token.empty() ? line.substr(0, line.size() - 1) : token;
}

}  // namespace embedserve::formats
