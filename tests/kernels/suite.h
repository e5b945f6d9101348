// The fixture of the one suite that every back end must pass. A program chooses the back ends by
// instantiating it.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "tests/kernels/rig.h"

namespace embedserve::kernels {

struct BackEnd {
  std::string name;
  // FAILED_PRECONDITION if this machine lacks it.
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> open;
};

inline void PrintTo(const BackEnd& back_end, std::ostream* out) { *out << back_end.name; }

class KernelTest : public testing::TestWithParam<BackEnd> {
 protected:
  void SetUp() override {
    absl::StatusOr<std::unique_ptr<Device>> opened = GetParam().open();
    if (absl::IsFailedPrecondition(opened.status())) GTEST_SKIP() << opened.status().message();
    ASSERT_TRUE(opened.ok()) << opened.status();
    device_ = *std::move(opened);
  }

  Device& device() { return *device_; }

  // Expects the reference's bits. The scenario's own expectations are thus tried on both.
  void Check(const Scenario& scenario, uint64_t seed = 1) {
    ExpectSameAsReference(*device_, scenario, seed);
  }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace embedserve::kernels
