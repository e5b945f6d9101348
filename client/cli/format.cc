#include "client/cli/format.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/tensor.h"

namespace embedserve::cli {

int64_t Total(const v1::TableInfo& info, int64_t (v1::TableInfo::Shard::*field)() const) {
  int64_t total = 0;
  for (const v1::TableInfo::Shard& shard : info.shards()) total += (shard.*field)();
  return total;
}

std::string FormatCount(int64_t count) {
  std::string text = absl::StrCat(count);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string FormatCount(int64_t count, const std::string& noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

std::string FormatShape(const v1::Table& table, int64_t rows) {
  return absl::StrCat(table.has_rows() ? FormatCount(rows) : FormatCount(rows, "key"), " x ",
                      table.dim(), " ", DtypeName(table.dtype()));
}

std::string FormatShape(const v1::TableInfo& info) {
  return FormatShape(info.definition(), Total(info, &v1::TableInfo::Shard::rows));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.1f %s", value, kUnits[unit]);
}

std::string FormatColumns(const std::vector<std::vector<std::string>>& lines,
                          const std::string& alignment) {
  std::vector<int> widths(alignment.size());
  for (const auto& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(cells[i].size()));
    }
  }
  std::string text;
  for (const auto& cells : lines) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      line += alignment[i] == 'l' ? absl::StrFormat("%-*s  ", widths[i], cells[i])
                                  : absl::StrFormat("%*s  ", widths[i], cells[i]);
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string Tabulate(const std::vector<std::vector<Field>>& records) {
  if (records.empty()) return "";
  std::vector<std::vector<std::string>> lines(records.size() + 1);
  std::string alignment;
  for (size_t column = 0; column < records[0].size(); ++column) {
    const auto blank = [&](const std::vector<Field>& fields) {
      return fields[column].text.empty();
    };
    if (std::ranges::all_of(records, blank)) continue;
    alignment += records[0][column].alignment;
    lines[0].emplace_back(records[0][column].heading);
    for (size_t i = 0; i < records.size(); ++i) {
      lines[i + 1].push_back(blank(records[i]) ? "-" : records[i][column].text);
    }
  }
  return FormatColumns(lines, alignment);
}

absl::Status PrintJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) return absl::InternalError(status.ToString());
  std::cout << json;
  return absl::OkStatus();
}

}  // namespace embedserve::cli
