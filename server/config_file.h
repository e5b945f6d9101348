// The YAML file that can stand in for flags, and declare tables.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/table.pb.h"

namespace embedserve::server {

struct DeclaredTable {
  std::string place;  // FILE:LINE
  v1::Table definition;
};

struct ConfigFile {
  struct Entry {
    std::string place;
    std::string key;
    std::string value;  // A list's items have commas between them.
  };

  // An error starts with its place, and shows no entry's value, since that may be secret.
  static absl::StatusOr<ConfigFile> Read(const std::string& path);

  std::vector<Entry> entries;
  std::vector<DeclaredTable> tables;  // Checked.
};

}  // namespace embedserve::server
