// Runs the suite on the CPU, with each instruction set that it has, and on the first GPU.
#include "kernels/cpu/targets.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/kernels/suite.h"

namespace embedserve::kernels {
namespace {

BackEnd Cpu(const std::string& name, int64_t target, int threads) {
  return {name, [=] {
            hwy::SetSupportedTargetsForTest(target);
            std::unique_ptr<Device> device = NewCpuDevice(threads);
            EXPECT_TRUE(device->description().starts_with(hwy::TargetName(target)));
            return device;
          }};
}

std::vector<BackEnd> CpuBackEnds() {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();  // The best is first.
  std::vector<BackEnd> back_ends = {Cpu("ThreeThreads", targets.front(), 3)};
  for (const int64_t target : targets) back_ends.push_back(Cpu(hwy::TargetName(target), target, 1));
  return back_ends;
}

INSTANTIATE_TEST_SUITE_P(Cpu, KernelTest, testing::ValuesIn(CpuBackEnds()),
                         testing::PrintToStringParamName());

absl::StatusOr<std::unique_ptr<Device>> OpenGpu() {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenCudaDevice(0);
  if (device.ok() || std::getenv("EMBEDSERVE_REQUIRE_GPU") == nullptr) return device;
  return absl::NotFoundError(device.status().message());
}

INSTANTIATE_TEST_SUITE_P(Gpu, KernelTest, testing::Values(BackEnd{"Cuda", OpenGpu}),
                         testing::PrintToStringParamName());

TEST(CudaDevices, AreThereOrSayWhyNot) {
  const absl::StatusOr<int> count = CountCudaDevices();
  if (count.ok()) {
    EXPECT_TRUE(OpenCudaDevice(*count - 1).ok());
    EXPECT_TRUE(absl::IsNotFound(OpenCudaDevice(*count).status()));
  } else {
    EXPECT_TRUE(absl::IsFailedPrecondition(count.status())) << count.status();
    EXPECT_EQ(OpenCudaDevice(0).status(), count.status());
  }
}

}  // namespace
}  // namespace embedserve::kernels
