#include "tests/server_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <thread>

namespace embedserve::testing {

ServerProcess::ServerProcess(std::vector<std::string> flags) {
  const std::string log = folder_.path() / "log";
  const std::string data_dir = folder_.path() / "data";
  // setpriv sees to it that a test which is killed leaves no server behind.
  flags.insert(flags.begin(), {"setpriv", "--pdeathsig=KILL", EMBEDSERVE_SERVER,
                               "--listen=127.0.0.1:0", "--data_dir=" + data_dir});
  std::vector<char*> argv(flags.size() + 1);
  for (size_t i = 0; i < flags.size(); ++i) argv[i] = flags[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  const int error = posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " + flags[0]);

  constexpr std::string_view kListening = "listening on ";
  std::string text;
  while (waitpid(pid_, nullptr, WNOHANG) == 0) {
    std::ifstream file(log);
    std::getline(file, text, '\0');
    const size_t start = text.find(kListening);
    if (const size_t end = text.find('\n', start); end != std::string::npos) {
      address_ = text.substr(start + kListening.size(), end - start - kListening.size());
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  throw std::runtime_error("the server exited: " + text);
}

ServerProcess::~ServerProcess() {
  kill(pid_, SIGTERM);
  waitpid(pid_, nullptr, 0);
}

}  // namespace embedserve::testing
