#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/temporary_folder.h"

namespace embedserve::testing {

// The real server, on a free loopback port and a data directory of its own unless `flags` say
// otherwise. The constructor waits until it listens, and throws if it does not.
class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> flags = {});
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  // Sends SIGTERM and waits.
  ~ServerProcess();

  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }

 private:
  TemporaryFolder folder_;
  pid_t pid_ = -1;
  std::string address_;
};

}  // namespace embedserve::testing
