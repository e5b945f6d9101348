#pragma once

#include "absl/status/status.h"
#include "kernels/device.h"

namespace embedserve::kernels {

// Runs every operation on a small fixed input on both devices. An error names the first operation
// for which `device` does not give the bits of `oracle`.
absl::Status CheckSameBits(Device& device, Device& oracle);

}  // namespace embedserve::kernels
