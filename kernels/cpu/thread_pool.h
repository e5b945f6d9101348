#pragma once

#include <cstddef>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace embedserve::kernels::cpu {

// Workers that help callers with their loops. Thread-safe.
class ThreadPool {
 public:
  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs task(0) to task(count - 1) and waits for them. The caller takes part, so a loop makes
  // progress while the workers are busy with another.
  void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> task);

 private:
  struct Loop;

  void Work();

  absl::Mutex mutex_;
  absl::CondVar offered_;
  std::vector<Loop*> open_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> workers_;  // Last, so that they are joined first.
};

}  // namespace embedserve::kernels::cpu
