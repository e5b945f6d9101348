#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace embedserve::server {

// A directory that no other server uses while this exists.
class DataDir {
 public:
  // Creates it if need be, for its owner alone.
  static absl::StatusOr<std::unique_ptr<DataDir>> Lock(const std::filesystem::path& path);

  DataDir(const DataDir&) = delete;
  DataDir& operator=(const DataDir&) = delete;
  ~DataDir();

 private:
  explicit DataDir(int lock) : lock_(lock) {}

  int lock_;
};

}  // namespace embedserve::server
