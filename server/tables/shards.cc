#include "server/tables/shards.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/self_check.h"
#include "proto/status.h"
#include "server/tables/values.h"

namespace embedserve::server {
namespace {

using DeviceList = std::vector<std::unique_ptr<kernels::Device>>;

constexpr int kCpu = -1;

absl::StatusOr<std::unique_ptr<kernels::Device>> OpenGpu(int ordinal, kernels::Device& cpu) {
  ASSIGN_OR_RETURN(const int count, kernels::CountCudaDevices());
  if (ordinal >= count) return absl::NotFoundError(absl::StrCat("the number of GPUs is ", count));
  ASSIGN_OR_RETURN(auto gpu, kernels::OpenCudaDevice(ordinal));
  RETURN_IF_ERROR(kernels::CheckSameBits(*gpu, cpu));
  return gpu;
}

DeviceList OpenEveryGoodGpu(kernels::Device& cpu) {
  const absl::StatusOr<int> count = kernels::CountCudaDevices();
  if (!count.ok()) spdlog::info("using the CPU: {}", std::string(count.status().message()));
  DeviceList gpus;
  for (int ordinal = 0; ordinal < count.value_or(0); ++ordinal) {
    if (auto gpu = OpenGpu(ordinal, cpu); gpu.ok()) {
      gpus.push_back(*std::move(gpu));
    } else {
      spdlog::error("not using cuda:{}: {}", ordinal, std::string(gpu.status().message()));
    }
  }
  return gpus;
}

// A GPU's ordinal, or kCpu, for each entry.
absl::StatusOr<std::vector<int>> ParseList(absl::string_view list) {
  std::vector<int> ordinals;
  for (const absl::string_view entry : absl::StrSplit(list, ',')) {
    absl::string_view rest = absl::StripAsciiWhitespace(entry);
    int ordinal = kCpu;
    const bool valid = rest == "cpu" || (absl::ConsumePrefix(&rest, "cuda:") &&
                                         absl::SimpleAtoi(rest, &ordinal) && ordinal >= 0);
    if (!valid) return Invalid("device ", Quoted(entry), " is neither cpu nor cuda:N");
    ordinals.push_back(ordinal);
  }
  return ordinals;
}

}  // namespace

absl::StatusOr<Shards> Shards::Open(absl::string_view list, int cpu_threads) {
  Shards shards;
  std::unique_ptr<kernels::Device> cpu = kernels::NewCpuDevice(cpu_threads);
  if (list == "auto") {
    shards.devices_ = OpenEveryGoodGpu(*cpu);
    if (shards.devices_.empty()) shards.devices_.push_back(std::move(cpu));
    for (int i = 0; i < shards.device_count(); ++i) shards.device_of_.push_back(i);
    return shards;
  }
  ASSIGN_OR_RETURN(const std::vector<int> ordinals, ParseList(list));
  std::vector<int> opened;
  for (const int ordinal : ordinals) {
    if (ordinal == kCpu || std::ranges::count(opened, ordinal) > 0) continue;
    auto gpu = OpenGpu(ordinal, *cpu);
    RETURN_IF_ERROR(Prefixed(gpu.status(), "cannot use cuda:", ordinal, ": "));
    shards.devices_.push_back(*std::move(gpu));
    opened.push_back(ordinal);
  }
  if (std::ranges::count(ordinals, kCpu) > 0) {
    shards.devices_.push_back(std::move(cpu));
    opened.push_back(kCpu);
  }
  for (const int ordinal : ordinals) {
    shards.device_of_.push_back(
        static_cast<int>(std::ranges::find(opened, ordinal) - opened.begin()));
  }
  return shards;
}

int64_t Shards::FreeBytes() const {
  int64_t free = 0;
  for (const auto& device : devices_) free += device->FreeBytes();
  return free;
}

absl::StatusOr<Lanes> Lanes::Open(const Shards& shards) {
  Lanes lanes;
  for (int i = 0; i < shards.device_count(); ++i) {
    ASSIGN_OR_RETURN(lanes.lanes_.emplace_back(), shards.device(i).NewLane());
  }
  return lanes;
}

absl::Status Lanes::Wait() const {
  absl::Status status;
  for (const auto& lane : lanes_) status.Update(lane->Wait());
  return status;
}

absl::StatusOr<std::shared_ptr<const Lanes>> LanePool::Take() {
  const absl::MutexLock lock(&mutex_);
  if (idle_.empty()) {
    ASSIGN_OR_RETURN(Lanes fresh, Lanes::Open(shards_));
    idle_.push_back(std::make_unique<Lanes>(std::move(fresh)));
  }
  Lanes* lanes = idle_.back().release();
  idle_.pop_back();
  return std::shared_ptr<const Lanes>(lanes, [this](Lanes* returned) {
    const absl::MutexLock again(&mutex_);
    idle_.emplace_back(returned);
  });
}

}  // namespace embedserve::server
