#include "kernels/cuda/cuda_device.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/cuda_lane.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/tuning.h"
#include "kernels/memory_pool.h"

namespace embedserve::kernels::cuda {
namespace {

// A kind of memory, as the calls that get and release it.
struct MemoryKind {
  const char* name;
  cudaError_t (*allocate)(void** start, size_t bytes);
  cudaError_t (*release)(void* start);
};

constexpr MemoryKind kDeviceMemory = {"GPU memory", cudaMalloc, cudaFree};
// Portable, because one request's buffer may serve shards on several GPUs.
constexpr MemoryKind kPinnedMemory = {
    "pinned memory",
    [](void** start, size_t bytes) { return cudaHostAlloc(start, bytes, cudaHostAllocPortable); },
    cudaFreeHost};

absl::StatusOr<Memory> NewMemory(const MemoryKind& kind, int ordinal, size_t bytes) {
  if (absl::Status status = SelectDevice(ordinal); !status.ok()) return status;
  void* start = nullptr;
  if (const cudaError_t result = kind.allocate(&start, std::max<size_t>(bytes, 1));
      result != cudaSuccess) {
    return Check(result, absl::StrCat("allocate ", bytes, " bytes of ", kind.name).c_str(),
                 result == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                                     : absl::StatusCode::kInternal);
  }
  return Memory(static_cast<std::byte*>(start), [release = kind.release, ordinal](std::byte* data) {
    // These fail only once the context is lost, and its memory with it.
    SelectDevice(ordinal).IgnoreError();
    Check(release(data), "release memory").IgnoreError();
  });
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const cudaDeviceProp& properties)
      : ordinal_(ordinal),
        description_(absl::StrCat(properties.name, ", ", properties.totalGlobalMem >> 20,
                                  " MiB, compute capability ", properties.major, ".",
                                  properties.minor)),
        scratch_bytes_(properties.totalGlobalMem / kIdleDeviceFraction),
        scratch_([ordinal](size_t bytes) { return NewMemory(kDeviceMemory, ordinal, bytes); },
                 scratch_bytes_),
        pinned_([ordinal](size_t bytes) { return NewMemory(kPinnedMemory, ordinal, bytes); },
                kIdlePinnedBytes) {}

  std::string name() const override { return absl::StrCat("cuda:", ordinal_); }
  std::string description() const override { return description_; }
  bool is_gpu() const override { return true; }

  int64_t FreeBytes() const override {
    size_t free = 0;
    size_t total = 0;
    if (!SelectDevice(ordinal_).ok()) return 0;
    if (!Check(cudaMemGetInfo(&free, &total), "measure memory").ok()) return 0;
    return static_cast<int64_t>(free - std::min(free, scratch_bytes_));
  }

  absl::StatusOr<Memory> Allocate(size_t bytes) override {
    return NewMemory(kDeviceMemory, ordinal_, bytes);
  }
  absl::StatusOr<Memory> AllocateScratch(size_t bytes) override { return scratch_.Allocate(bytes); }
  absl::StatusOr<Memory> AllocateHost(size_t bytes) override {
    // Arrays that touch become one transfer, which CUDA refuses if it spans two allocations. The
    // spare byte keeps them apart.
    return pinned_.Allocate(bytes + 1);
  }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane() override {
    return NewCudaLane(ordinal_, scratch_, pinned_);
  }

 private:
  const int ordinal_;
  const std::string description_;
  const size_t scratch_bytes_;
  MemoryPool scratch_;
  MemoryPool pinned_;
};

}  // namespace
}  // namespace embedserve::kernels::cuda

namespace embedserve::kernels {

absl::StatusOr<int> CountCudaDevices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    return absl::FailedPreconditionError("no NVIDIA driver is installed");
  }
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return count;
  return cuda::Check(result == cudaSuccess ? cudaErrorNoDevice : result, "find a GPU",
                     absl::StatusCode::kFailedPrecondition);
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  const absl::StatusOr<int> count = CountCudaDevices();
  if (!count.ok()) return count.status();
  if (ordinal < 0 || ordinal >= *count) {
    return absl::NotFoundError(
        absl::StrCat("there is no cuda:", ordinal, "; the last GPU is cuda:", *count - 1));
  }
  cudaDeviceProp properties{};
  absl::Status status = cuda::SelectDevice(ordinal);
  status.Update(cuda::Check(cudaGetDeviceProperties(&properties, ordinal), "describe the device"));
  if (!status.ok()) return status;
  return std::make_unique<cuda::CudaDevice>(ordinal, properties);
}

}  // namespace embedserve::kernels
