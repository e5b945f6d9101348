// Text for people to read, and JSON.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "embedserve/v1/table.pb.h"

namespace embedserve::cli {

// The sum of a field over the table's shards.
int64_t Total(const v1::TableInfo& info, int64_t (v1::TableInfo::Shard::*field)() const);

// "1,234,567".
std::string FormatCount(int64_t count);

// "1 row", "1,234 rows".
std::string FormatCount(int64_t count, const std::string& noun);

// "30,522 x 384 float32", and for a hashed table "30,522 keys x 384 float32".
std::string FormatShape(const v1::Table& table, int64_t rows);
std::string FormatShape(const v1::TableInfo& info);

// "512 B", "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Lines of cells in aligned columns. `alignment` has 'l' or 'r' for each column.
std::string FormatColumns(const std::vector<std::vector<std::string>>& lines,
                          const std::string& alignment);

struct Field {
  const char* heading;
  char alignment;
  std::string text;  // Empty if it does not apply.
};

// A line for each record, under the headings. It leaves out the columns that apply to none.
std::string Tabulate(const std::vector<std::vector<Field>>& records);

// In protobuf's JSON form, with the schema's names and with the fields that are zero.
absl::Status PrintJson(const google::protobuf::Message& message);

}  // namespace embedserve::cli
