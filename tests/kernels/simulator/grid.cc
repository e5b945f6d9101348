#include "tests/kernels/simulator/grid.h"

#include <bit>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tests/kernels/simulator/fiber.h"

namespace embedserve::simulator {
namespace {

constexpr unsigned kWarp = 32;

// The `i`th of `count` things in one of three orders: forwards, backwards or scattered.
unsigned InOrder(unsigned order, unsigned i, unsigned count) {
  constexpr uint64_t kPrime = 2654435761;  // Above any count, so the product is a permutation.
  if (order % 3 == 0) return i;
  return order % 3 == 1 ? count - 1 - i : (i + 1) * kPrime % count;
}

// Runs blocks on one host thread. A fiber takes one CUDA thread after another until one of them has
// to wait, so a kernel without collectives never switches.
class Scheduler {
 public:
  static Scheduler& Get() {
    static thread_local Scheduler scheduler;
    return scheduler;
  }

  void Run(const std::function<void()>& body) {
    body_ = &body;
    threads_.resize(blockDim.x);
    arrived_.assign((blockDim.x + kWarp - 1) / kWarp, 0);
    ++launches_;
    for (unsigned i = 0; i < gridDim.x; ++i) {
      blockIdx.x = InOrder(launches_, i, gridDim.x);
      RunBlock(launches_ + i);
    }
  }

  uint64_t Exchange(uint32_t mask, uint64_t value, int source, int line) {
    const unsigned self = threadIdx.x;
    const auto named = [&](unsigned lane) { return (mask >> lane & 1) != 0; };
    if (!named(self % kWarp)) Misuse("a collective whose mask leaves out the caller");
    if (source != kEveryLane && !named(source)) Misuse("a shuffle from a lane outside its mask");
    threads_[self] = {Fiber::Running(), mask, line, source, value};
    uint32_t& arrived = arrived_[self / kWarp];
    arrived |= 1U << self % kWarp;
    if ((arrived & mask) == mask) {
      arrived &= ~mask;
      Release(self / kWarp * kWarp, mask, line);
    }
    Fiber::Yield();
    return threads_[self].result;
  }

  void Barrier() {
    threads_[threadIdx.x].fiber = Fiber::Running();
    if (++at_barrier_ == blockDim.x) {
      at_barrier_ = 0;
      for (unsigned i = 0; i < blockDim.x; ++i) ready_.push_back(InOrder(order_, i, blockDim.x));
    }
    Fiber::Yield();
  }

 private:
  // What a waiting thread brought to its collective.
  struct Thread {
    Fiber* fiber;
    uint32_t mask;
    int line;
    int source;
    uint64_t value;
    uint64_t result;
  };

  void RunBlock(unsigned order) {
    order_ = order;
    started_ = 0;
    finished_ = 0;
    while (finished_ < blockDim.x) {
      if (!ready_.empty()) {
        threadIdx.x = ready_.back();
        ready_.pop_back();
        threads_[threadIdx.x].fiber->Resume();
      } else if (started_ < blockDim.x) {
        IdleFiber().Resume();
      } else {
        Misuse("a divergent collective: it waits for a thread that has left or waits elsewhere");
      }
    }
  }

  Fiber& IdleFiber() {
    if (idle_.empty()) return *fibers_.emplace_back(std::make_unique<Fiber>([] { Get().Work(); }));
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return *fiber;
  }

  [[noreturn]] void Work() {
    while (true) {
      while (ready_.empty() && started_ < blockDim.x) {
        threadIdx.x = InOrder(order_, started_++, blockDim.x);
        (*body_)();
        ++finished_;
      }
      idle_.push_back(Fiber::Running());
      Fiber::Yield();
    }
  }

  void Release(unsigned first, uint32_t mask, int line) {
    Thread* warp = &threads_[first];
    uint32_t votes = 0;
    for (uint32_t left = mask; left != 0; left &= left - 1) {
      const int lane = std::countr_zero(left);
      if (warp[lane].mask != mask || warp[lane].line != line) {
        Misuse("a divergent collective: its lanes disagree on the mask or the place");
      }
      if (warp[lane].value != 0) votes |= 1U << lane;
    }
    for (unsigned i = 0; i < kWarp; ++i) {
      const unsigned lane = InOrder(order_, i, kWarp);
      if ((mask >> lane & 1) == 0) continue;
      warp[lane].result = warp[lane].source == kEveryLane ? votes : warp[warp[lane].source].value;
      ready_.push_back(first + lane);
    }
  }

  const std::function<void()>* body_ = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  std::vector<Thread> threads_;
  std::vector<uint32_t> arrived_;  // For each warp, the lanes that wait in a collective.
  std::vector<unsigned> ready_;
  unsigned launches_ = 0;
  unsigned order_ = 0;  // Of the running block's threads.
  unsigned started_ = 0;
  unsigned finished_ = 0;
  unsigned at_barrier_ = 0;
};

}  // namespace

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  Scheduler::Get().Run(thread);
}

uint64_t Exchange(uint32_t mask, uint64_t value, int source, int line) {
  return Scheduler::Get().Exchange(mask, value, source, line);
}

}  // namespace embedserve::simulator

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
void __syncthreads() { embedserve::simulator::Scheduler::Get().Barrier(); }
