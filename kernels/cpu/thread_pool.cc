#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>

namespace embedserve::kernels::cpu {

struct ThreadPool::Loop {
  size_t count;
  absl::FunctionRef<void(size_t)> task;
  std::atomic<size_t> next = 0;
  std::atomic<int> helpers = 0;  // Changed only under the pool's mutex.

  void Drain() {
    for (size_t i = next++; i < count; i = next++) task(i);
  }
  bool Alone() const { return helpers == 0; }
};

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
  offered_.SignalAll();
}

void ThreadPool::ParallelFor(size_t count, absl::FunctionRef<void(size_t)> task) {
  Loop loop{count, task};
  if (count <= 1 || workers_.empty()) {
    loop.Drain();
    return;
  }
  {
    const absl::MutexLock lock(&mutex_);
    open_.push_back(&loop);
  }
  for (size_t i = 0; i < std::min(count - 1, workers_.size()); ++i) offered_.Signal();
  loop.Drain();

  // A helper's last task is usually over sooner than this thread could sleep and wake.
  constexpr int kYields = 200;
  for (int i = 0; i < kYields && !loop.Alone(); ++i) std::this_thread::yield();
  const absl::MutexLock lock(&mutex_);
  std::erase(open_, &loop);
  mutex_.Await(absl::Condition(&loop, &Loop::Alone));
}

void ThreadPool::Work() {
  mutex_.Lock();
  while (!stopping_) {
    if (open_.empty()) {
      offered_.Wait(&mutex_);
      continue;
    }
    Loop* loop = open_.front();
    ++loop->helpers;
    mutex_.Unlock();
    loop->Drain();
    mutex_.Lock();
    std::erase(open_, loop);
    --loop->helpers;
  }
  mutex_.Unlock();
}

}  // namespace embedserve::kernels::cpu
