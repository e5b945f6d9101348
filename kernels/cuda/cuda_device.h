// Includes no CUDA header, and links in a build without CUDA too.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace embedserve::kernels {

// How many GPUs there are, at least 1; or why there are none.
absl::StatusOr<int> CountCudaDevices();

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

}  // namespace embedserve::kernels
