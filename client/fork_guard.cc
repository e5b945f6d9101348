#include "client/fork_guard.h"

#include <pthread.h>

namespace embedserve {
namespace {

// Written only while the child has one thread.
bool forked = false;

}  // namespace

void WatchForFork() {
  [[maybe_unused]] static const int kOnce = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool Forked() { return forked; }

absl::Status CheckNotForked() {
  if (!forked) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked from one that had made an embedserve client, and gRPC does not "
      "survive fork; start it with exec (in Python, the \"spawn\" method), or fork before making "
      "the first client");
}

}  // namespace embedserve
