#include "server/storage/data_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<DataDir>> DataDir::Lock(const std::filesystem::path& path) {
  const std::string about = absl::StrCat("data directory ", path.string());
  std::error_code error;
  if (std::filesystem::create_directories(path, error)) {
    std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
  }
  if (error) return absl::ErrnoToStatus(error.value(), about);
  const int lock = open((path / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (lock < 0) return absl::ErrnoToStatus(errno, about);
  std::unique_ptr<DataDir> dir(new DataDir(lock));
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) return dir;
  if (errno != EWOULDBLOCK) return absl::ErrnoToStatus(errno, about);
  return absl::FailedPreconditionError(absl::StrCat(about, " is in use by another server"));
}

DataDir::~DataDir() { close(lock_); }

}  // namespace embedserve::server
