#include "kernels/memory_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>
#include <vector>

namespace embedserve::kernels {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

class MemoryPoolTest : public testing::Test {
 protected:
  MemoryPool NewPool(size_t idle_limit) {
    const auto source = [this](size_t bytes) -> absl::StatusOr<Memory> {
      if (bytes > 100 * kMiB) return absl::ResourceExhaustedError("too much");
      ++allocations_;
      live_ += bytes;
      return Memory(new std::byte[bytes], [this, bytes](const std::byte* start) {
        delete[] start;
        live_ -= bytes;
      });
    };
    return {source, idle_limit};
  }

  std::atomic<int> allocations_ = 0;
  std::atomic<size_t> live_ = 0;
};

TEST_F(MemoryPoolTest, ReusesOnlyWhatWasReleased) {
  MemoryPool pool = NewPool(8 * kMiB);
  Memory first = pool.Allocate(kMiB).value();
  const Memory second = pool.Allocate(kMiB).value();
  EXPECT_NE(first, second);
  const std::byte* start = first.get();
  first.reset();
  EXPECT_EQ(pool.Allocate(kMiB - 100).value().get(), start);
  EXPECT_EQ(allocations_, 2);
}

TEST_F(MemoryPoolTest, GivesEnoughAndWastesLittle) {
  MemoryPool pool = NewPool(0);
  for (size_t bytes = 0; bytes < 4 * kMiB; bytes += bytes / 7 + 1) {
    const Memory memory = pool.Allocate(bytes).value();
    EXPECT_NE(memory, nullptr);
    EXPECT_GE(live_, bytes);
    EXPECT_LE(live_, bytes + bytes / 4 + 4096);
  }
}

TEST_F(MemoryPoolTest, KeepsTheNewestBlocksWithinItsLimit) {
  MemoryPool pool = NewPool(5 * kMiB);
  for (const size_t size : {1, 2, 3, 6}) ASSERT_TRUE(pool.Allocate(size * kMiB).ok());
  EXPECT_EQ(live_, 5 * kMiB);
  for (const size_t size : {2, 3}) ASSERT_TRUE(pool.Allocate(size * kMiB).ok());
  EXPECT_EQ(allocations_, 4);
}

TEST_F(MemoryPoolTest, LetsGoOfBlocksThatHaveLongBeenIdle) {
  MemoryPool pool = NewPool(8 * kMiB);
  for (const size_t size : {1, 2}) ASSERT_TRUE(pool.Allocate(size * kMiB).ok());
  std::this_thread::sleep_for(std::chrono::milliseconds(10'100));
  ASSERT_TRUE(pool.Allocate(kMiB).ok());
  EXPECT_EQ(live_, kMiB);
  EXPECT_EQ(allocations_, 2);
}

TEST_F(MemoryPoolTest, PassesOnItsSourcesError) {
  EXPECT_EQ(NewPool(0).Allocate(200 * kMiB).status(), absl::ResourceExhaustedError("too much"));
}

TEST_F(MemoryPoolTest, MemoryMayOutliveThePool) {
  Memory memory = NewPool(8 * kMiB).Allocate(kMiB).value();
  EXPECT_EQ(live_, kMiB);
  memory.reset();
  EXPECT_EQ(live_, 0);
}

TEST_F(MemoryPoolTest, NeverLendsABlockTwice) {
  MemoryPool pool = NewPool(kMiB);
  std::vector<std::jthread> threads;
  for (const std::byte mark : {std::byte{1}, std::byte{2}, std::byte{3}}) {
    threads.emplace_back([&pool, mark] {
      for (int i = 0; i < 500; ++i) {
        const Memory memory = pool.Allocate(100).value();
        *memory = mark;
        std::this_thread::yield();
        EXPECT_EQ(*memory, mark);
      }
    });
  }
}

}  // namespace
}  // namespace embedserve::kernels
