// The annotations must hide no race, and make up none.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace embedserve {
namespace {

// Two threads write one variable, one after the other, in a way that orders nothing.
template <class Lock>
int CountUnder(absl::Mutex& first, absl::Mutex& second) {
  int count = 0;
  std::atomic<bool> done = false;
  std::thread other([&] {
    if (const Lock lock(&first); true) ++count;
    done.store(true, std::memory_order_relaxed);
  });
  while (!done.load(std::memory_order_relaxed)) std::this_thread::yield();
  if (const Lock lock(&second); true) ++count;
  other.join();
  return count;
}

TEST(ThreadSanitizer, AcceptsWritesUnderOneLock) {
  absl::Mutex mutex;
  EXPECT_EQ(CountUnder<absl::MutexLock>(mutex, mutex), 2);
}

TEST(ThreadSanitizer, FindsWritesUnderTwoLocksOrUnderAReadersLock) {
  absl::Mutex one;
  absl::Mutex another;
  EXPECT_DEATH(CountUnder<absl::MutexLock>(one, another), "data race");
  EXPECT_DEATH(CountUnder<absl::ReaderMutexLock>(one, one), "data race");
}

}  // namespace
}  // namespace embedserve
