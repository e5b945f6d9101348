#include "client/cli/formats/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "proto/status.h"

namespace embedserve::formats {

absl::StatusOr<Input> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const auto file = std::make_shared<InputFile>(descriptor);
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0) return absl::ErrnoToStatus(errno, "cannot read it");
  if (S_ISDIR(facts.st_mode)) return Invalid("it is a folder; name the file in it");
  if (!S_ISREG(facts.st_mode)) return Invalid("it is a pipe or a device; save it as a file first");
  file->size_ = facts.st_size;
  return Input(file);
}

InputFile::~InputFile() { close(descriptor_); }

absl::Status InputFile::Read(int64_t offset, int64_t count, char* bytes) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_, bytes + done, count - done, offset + done);
    if (got == 0) return Invalid("it was cut short at offset ", offset + done, " while being read");
    if (got < 0) return absl::ErrnoToStatus(errno, absl::StrCat("offset ", offset + done));
    done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadUpTo(int64_t offset, int64_t count) const {
  std::string bytes(std::clamp<int64_t>(size_ - offset, 0, count), '\0');
  RETURN_IF_ERROR(Read(offset, std::ssize(bytes), bytes.data()));
  return bytes;
}

}  // namespace embedserve::formats
