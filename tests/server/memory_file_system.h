#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "server/storage/file_system.h"

namespace embedserve::server {

// A disk that knows what has been synced, and can fail on demand. Not thread-safe.
class MemoryFileSystem final : public FileSystem {
 public:
  // What a crash does to changes that were not synced.
  enum class Crash : uint8_t {
    kLosesAll,
    kLosesSome,  // Any of the writes, in part or whole, and any of the changes to folders.
    kLosesNone,  // Only the process died, so they are still there and still not synced.
  };

  absl::StatusOr<std::unique_ptr<File>> Open(const Path& path, Mode mode) override;
  absl::Status Rename(const Path& from, const Path& to) override;
  absl::Status Link(const Path& from, const Path& to) override;
  absl::Status Remove(const Path& path) override;
  absl::Status MakeFolder(const Path& path) override;
  absl::Status SyncFolder(const Path& path) override;
  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;

  // No file may be open.
  void Restart(Crash crash, std::mt19937& random);

  std::string& Contents(const Path& path) { return names_.at(path)->current; }
  void Put(const Path& path, const std::string& contents) {
    names_[path] = std::make_shared<Node>(Node{contents, contents});
  }
  std::vector<Path> Paths() const;

  // Asked before each change, with "write", "sync", "behind" or "folder". An error fails it; a
  // write that fails has written its first half.
  std::function<absl::Status(const std::string& action, const Path&)> before;

 private:
  class OpenFile;

  struct Node {
    std::string current;
    std::string synced;
  };
  using Names = std::map<Path, std::shared_ptr<Node>>;

  absl::Status Ask(const std::string& action, const Path& path) const {
    return before ? before(action, path) : absl::OkStatus();
  }

  Names names_;
  Names synced_names_;
};

}  // namespace embedserve::server
