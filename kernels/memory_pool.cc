#include "kernels/memory_pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace embedserve::kernels {
namespace {

// Four sizes to each power of two, so that at most a fifth of a block is wasted.
size_t BlockSize(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 4096);
  return CeilDiv(std::max<size_t>(bytes, 1), step) * step;
}

}  // namespace

class MemoryPool::Shelf {
 public:
  explicit Shelf(size_t limit) : limit_(limit) {}

  // The block of this size that was used last, or null.
  Memory Take(size_t size) {
    const absl::MutexLock lock(&mutex_);
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return block.size == size; });
    if (found == blocks_.rend()) return nullptr;
    Memory memory = std::move(found->memory);
    blocks_.erase(std::next(found).base());
    bytes_ -= size;
    return memory;
  }

  void Put(Memory memory, size_t size) {
    if (size > limit_) return;
    std::vector<Memory> evicted;  // Released after the lock.
    const Clock::time_point now = Clock::now();
    const absl::MutexLock lock(&mutex_);
    blocks_.push_back({std::move(memory), size, now});
    bytes_ += size;
    while (bytes_ > limit_ || blocks_.size() > kMaxBlocks || now - blocks_.front().put > kMaxIdle) {
      bytes_ -= blocks_.front().size;
      evicted.push_back(std::move(blocks_.front().memory));
      blocks_.erase(blocks_.begin());
    }
  }

  // Returns whether there was anything to release.
  bool Clear() {
    std::vector<Block> released;  // After the lock.
    const absl::MutexLock lock(&mutex_);
    released.swap(blocks_);
    return std::exchange(bytes_, 0) > 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr size_t kMaxBlocks = 1024;
  // Or every burst, of any size, would add to the memory for good.
  static constexpr std::chrono::seconds kMaxIdle{10};

  struct Block {
    Memory memory;
    size_t size;
    Clock::time_point put;
  };

  const size_t limit_;
  absl::Mutex mutex_;
  std::vector<Block> blocks_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

MemoryPool::MemoryPool(Source source, size_t idle_limit)
    : source_(std::move(source)), shelf_(std::make_shared<Shelf>(idle_limit)) {}

absl::StatusOr<Memory> MemoryPool::Allocate(size_t bytes) {
  const size_t size = BlockSize(bytes);
  Memory block = shelf_->Take(size);
  if (block == nullptr) {
    absl::StatusOr<Memory> fresh = source_(size);
    if (absl::IsResourceExhausted(fresh.status()) && shelf_->Clear()) fresh = source_(size);
    if (!fresh.ok()) return fresh;
    block = *std::move(fresh);
  }
  std::byte* start = block.get();
  return Memory(start, [shelf = shelf_, block, size](std::byte* /*start*/) mutable {
    shelf->Put(std::move(block), size);
  });
}

}  // namespace embedserve::kernels
