// What the operating system lets this process use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace embedserve::kernels::cpu {

// The cores that this process may use, given its affinity and its control groups' quotas.
// `root` is where /proc and /sys are found.
int UsableCores(const std::filesystem::path& root = "/");

// Memory that can be filled without swapping and without passing a control group's limit.
int64_t AvailableMemory(const std::filesystem::path& root = "/");

// Fresh pages, huge ones if `bytes` is large.
absl::StatusOr<Memory> MapMemory(size_t bytes);

}  // namespace embedserve::kernels::cpu
