#pragma once

#include <memory>

#include "kernels/device.h"

namespace embedserve::kernels {

// The host as a device. Its lanes finish each operation before they return, on the calling thread
// and on `threads` - 1 workers that they share.
std::unique_ptr<Device> NewCpuDevice(int threads);

}  // namespace embedserve::kernels
