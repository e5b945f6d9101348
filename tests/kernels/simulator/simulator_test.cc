// The simulator is worth only what it catches.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

namespace embedserve::simulator {
namespace {

constexpr uint32_t kAll = UINT32_MAX;

// Runs a kernel and returns the array that it was given, one value for each thread.
std::vector<int> Launch(void (*kernel)(int*), unsigned blocks = 1, unsigned threads = 64) {
  std::vector<int> values(size_t{blocks} * threads);
  cudaLaunchConfig_t config{dim3(blocks), dim3(threads), nullptr};
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
  EXPECT_EQ(cudaStreamCreateWithFlags(&config.stream, cudaStreamNonBlocking), cudaSuccess);
  EXPECT_EQ(cudaLaunchKernelEx(&config, kernel, values.data()), cudaSuccess);
  EXPECT_EQ(std::ranges::count(values, 0), values.size()) << "it ran before anyone waited";
  EXPECT_EQ(cudaStreamSynchronize(config.stream), cudaSuccess);
  EXPECT_EQ(cudaStreamDestroy(config.stream), cudaSuccess);
  return values;
}

TEST(Simulator, ShufflesWithinEachMask) {
  const std::vector<int> sums = Launch([](int* out) {
    const uint32_t mask = 0xfU << threadIdx.x % 32 / 4 * 4;
    int sum = threadIdx.x;
    for (const int flip : {2, 1}) sum += __shfl_xor_sync(mask, sum, flip);
    out[threadIdx.x] = sum * 100 + __shfl_sync(mask, threadIdx.x, 1, 4);
  });
  for (int i = 0; i < 64; ++i) EXPECT_EQ(sums[i], (i / 4 * 16 + 6) * 100 + i / 4 * 4 + 1);
}

TEST(Simulator, CountsVotes) {
  const std::vector<int> votes =
      Launch([](int* out) { out[threadIdx.x] = __ballot_sync(kAll, threadIdx.x % 31 == 2); });
  for (int i = 0; i < 64; ++i) EXPECT_EQ(votes[i], i < 32 ? 4 : 2);
}

TEST(Simulator, HoldsABlockAtABarrier) {
  const auto reverse = [](int* out) {
    __shared__ int shared[64];
    shared[threadIdx.x] = blockIdx.x * 64 + threadIdx.x;
    __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = shared[63 - threadIdx.x];
  };
  const std::vector<int> values = Launch(reverse, 3);
  for (int i = 0; i < 192; ++i) EXPECT_EQ(values[i], i ^ 63);
}

TEST(Simulator, VariesTheOrderOfBlocksAndThreads) {
  std::set<int> last_blocks;
  std::set<int> last_threads;
  for (int i = 0; i < 3; ++i) {
    const auto race = [](int* out) { *out = blockIdx.x * 64 + threadIdx.x; };
    const int last = Launch(race, 5)[0];
    last_blocks.insert(last / 64);
    last_threads.insert(last % 64);
  }
  EXPECT_GT(last_blocks.size(), 1);
  EXPECT_GT(last_threads.size(), 1);
}

TEST(Simulator, PoisonsFreshMemory) {
  void* memory = nullptr;
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  ASSERT_EQ(cudaMalloc(&memory, sizeof(uint32_t)), cudaSuccess);
  EXPECT_EQ(*static_cast<uint32_t*>(memory), kAll);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
}

TEST(SimulatorDeathTest, RefusesDivergentCollectives) {
  const auto one_leaves = [](int* /*out*/) {
    if (threadIdx.x != 5) __shfl_sync(kAll, 0, 0);
  };
  const auto two_places = [](int* /*out*/) {
    if (threadIdx.x % 2 == 0) __shfl_sync(kAll, 0, 0);
    if (threadIdx.x % 2 == 1) __shfl_sync(kAll, 0, 0);
  };
  const auto one_skips_the_barrier = [](int* /*out*/) {
    if (threadIdx.x != 5) __syncthreads();
  };
  const auto outside = [](int* /*out*/) { __shfl_xor_sync(1U << threadIdx.x % 32, 0, 1); };
  EXPECT_DEATH(Launch(one_leaves), "divergent");
  EXPECT_DEATH(Launch(two_places), "divergent");
  EXPECT_DEATH(Launch(one_skips_the_barrier), "divergent");
  EXPECT_DEATH(Launch(outside), "outside its mask");
}

TEST(SimulatorDeathTest, RefusesLaunchesOfImpossibleSizes) {
  EXPECT_DEATH(Launch([](int* /*out*/) {}, 0), "size zero");
  EXPECT_DEATH(Launch([](int* /*out*/) {}, 1, 1025), "too large");
}

TEST(SimulatorDeathTest, RefusesCopiesToTheWrongMemory) {
  const auto upload = [](int owner, int current, size_t bytes) {
    static const char kSource[16] = {};
    void* memory = nullptr;
    cudaStream_t stream = nullptr;
    cudaSetDevice(owner);
    cudaMalloc(&memory, 8);
    cudaSetDevice(0);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaSetDevice(current);
    cudaMemcpyAsync(memory, kSource, bytes, cudaMemcpyHostToDevice, stream);
  };
  EXPECT_DEATH(upload(0, 0, 9), "overruns");
  EXPECT_DEATH(upload(1, 0, 8), "not the current device's");
  EXPECT_DEATH(upload(1, 1, 8), "stream of another device");
}

}  // namespace
}  // namespace embedserve::simulator
