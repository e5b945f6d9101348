// Text for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "embedserve/v1/table.pb.h"

namespace embedserve::cli {

// "1,234,567".
std::string FormatCount(int64_t count);

// "1 row", "1,234 rows".
std::string FormatCount(int64_t count, const std::string& noun);

// "30,522 x 384 float32".
std::string FormatShape(const v1::Table& table);

// "512 B", "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Lines of cells in aligned columns. `alignment` has 'l' or 'r' for each column.
std::string FormatColumns(const std::vector<std::vector<std::string>>& lines,
                          const std::string& alignment);

}  // namespace embedserve::cli
