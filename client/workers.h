// The threads behind asynchronous calls and parallel pieces.
#pragma once

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/deadline.h"

namespace embedserve {

// Starts threads as needed, up to a limit. Thread-safe, and a job may destroy it.
class Workers {
 public:
  explicit Workers(int max_threads = 64);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void Submit(std::function<void()> job);
  // Waits until every job has ended and been destroyed.
  void AwaitIdle();

  // Runs job(0) to job(count - 1), `parallel` at a time, and starts none after a failure. Returns
  // the first failure in that order. This thread takes part, so it never waits for a busy pool.
  absl::Status RunAll(int count, int parallel, Deadline& deadline,
                      absl::FunctionRef<absl::Status(int, Deadline&)> job);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
};

}  // namespace embedserve
