#include "client/cli/interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace embedserve::cli {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int /*number*/) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before = {};
    sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);  // Respects nohup.
  }
}

bool Interrupted() { return interrupted; }

}  // namespace embedserve::cli
