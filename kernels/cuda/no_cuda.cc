// Takes the place of the CUDA back end in a build without a CUDA toolkit.
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/cuda_device.h"

namespace embedserve::kernels {

absl::StatusOr<int> CountCudaDevices() {
  return absl::FailedPreconditionError("this build has no CUDA support");
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/) {
  return CountCudaDevices().status();
}

}  // namespace embedserve::kernels
