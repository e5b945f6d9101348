#include "tests/server/memory_file_system.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {

class MemoryFileSystem::OpenFile final : public File {
 public:
  OpenFile(MemoryFileSystem& files, Path path, std::shared_ptr<Node> node)
      : files_(files), path_(std::move(path)), node_(std::move(node)) {}

  const Path& path() const override { return path_; }
  absl::StatusOr<int64_t> Size() override { return std::ssize(node_->current); }

  absl::Status Read(int64_t offset, std::span<std::byte> bytes) override {
    if (offset + bytes.size() > node_->current.size()) {
      return absl::DataLossError(path_.string() + " ends too soon");
    }
    node_->current.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
    return absl::OkStatus();
  }

  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) override {
    const absl::Status status = files_.Ask("write", path_);
    if (!status.ok()) bytes = bytes.first(bytes.size() / 2);
    node_->current.resize(std::max(node_->current.size(), offset + bytes.size()));
    std::memcpy(node_->current.data() + offset, bytes.data(), bytes.size());
    return status;
  }

  absl::Status Truncate(int64_t size) override {
    RETURN_IF_ERROR(files_.Ask("write", path_));
    node_->current.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    RETURN_IF_ERROR(files_.Ask("sync", path_));
    node_->synced = node_->current;
    return absl::OkStatus();
  }

  absl::Status WriteBehind(int64_t /*end*/) override { return files_.Ask("behind", path_); }
  absl::Status Lock() override { return absl::OkStatus(); }

 private:
  MemoryFileSystem& files_;
  Path path_;
  std::shared_ptr<Node> node_;
};

absl::StatusOr<std::unique_ptr<File>> MemoryFileSystem::Open(const Path& path, Mode mode) {
  if (mode == Mode::kCreate || mode == Mode::kCreateFinal) {
    RETURN_IF_ERROR(Ask("folder", path));
    names_.try_emplace(path, std::make_shared<Node>()).first->second->current.clear();
  }
  if (!names_.contains(path)) return absl::NotFoundError("cannot open " + path.string());
  return std::make_unique<OpenFile>(*this, path, names_[path]);
}

absl::Status MemoryFileSystem::Rename(const Path& from, const Path& to) {
  RETURN_IF_ERROR(Ask("folder", to));
  names_[to] = names_.at(from);
  names_.erase(from);
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Link(const Path& from, const Path& to) {
  RETURN_IF_ERROR(Ask("folder", to));
  if (!names_.contains(from)) return absl::NotFoundError(from.string());
  names_.emplace(to, names_.at(from));
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Remove(const Path& path) {
  RETURN_IF_ERROR(Ask("folder", path));
  return names_.erase(path) > 0 ? absl::OkStatus() : absl::NotFoundError(path.string());
}

absl::Status MemoryFileSystem::MakeFolder(const Path& path) { return Ask("folder", path); }

absl::Status MemoryFileSystem::SyncFolder(const Path& path) {
  RETURN_IF_ERROR(Ask("sync", path));
  const auto inside = [&](const auto& entry) { return entry.first.parent_path() == path; };
  std::erase_if(synced_names_, inside);
  std::ranges::copy_if(names_, std::inserter(synced_names_, synced_names_.end()), inside);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> MemoryFileSystem::List(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& path : Paths()) {
    if (path.parent_path() == folder) names.push_back(path.filename());
  }
  return names;
}

std::vector<Path> MemoryFileSystem::Paths() const {
  std::vector<Path> paths;
  paths.reserve(names_.size());
  for (const auto& [path, node] : names_) paths.push_back(path);
  return paths;
}

void MemoryFileSystem::Restart(Crash crash, std::mt19937& random) {
  before = nullptr;
  if (crash == Crash::kLosesNone) return;
  const auto kept = [&] { return crash == Crash::kLosesSome && random() % 2 == 0; };
  std::erase_if(synced_names_,
                [&](const auto& entry) { return !names_.contains(entry.first) && kept(); });
  for (const auto& [path, node] : names_) {
    if (kept()) synced_names_[path] = node;
  }
  names_ = synced_names_;

  constexpr size_t kSector = 64;
  for (const auto& [path, node] : names_) {
    std::string& disk = node->synced;
    if (kept()) disk.resize(node->current.size());
    const size_t common = std::min(disk.size(), node->current.size());
    for (size_t at = 0; at < common; at += kSector) {
      if (kept()) node->current.copy(&disk[at], std::min(kSector, common - at), at);
    }
    node->current = disk;
  }
}

}  // namespace embedserve::server
