#include "kernels/cpu/host.h"

#include <gtest/gtest.h>

#include <fstream>

#include "tests/temporary_folder.h"

namespace embedserve::kernels::cpu {
namespace {

class HostTest : public ::testing::Test {
 protected:
  HostTest() { Write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 1000 kB\n"); }

  void Write(const char* file, const char* text) const {
    std::filesystem::create_directories((root_.path() / file).parent_path());
    std::ofstream(root_.path() / file) << text;
  }

  testing::TemporaryFolder root_;
};

TEST_F(HostTest, WithoutLimitsTheMachineDecides) {
  Write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(AvailableMemory(root_.path()), 1'024'000);
}

TEST_F(HostTest, TheTightestGroupAboveTheProcessDecides) {
  Write("proc/self/cgroup", "0::/pod/container\n");
  Write("sys/fs/cgroup/pod/container/memory.max", "9000\n");
  Write("sys/fs/cgroup/pod/memory.max", "5000\n");
  Write("sys/fs/cgroup/pod/memory.current", "3000\n");
  Write("sys/fs/cgroup/pod/memory.stat", "anon 2500\ninactive_file 400\nactive_file 100\n");
  Write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(AvailableMemory(root_.path()), 2500);
  EXPECT_EQ(UsableCores(root_.path()), 1);
}

TEST_F(HostTest, ReadsVersionOneGroups) {
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(AvailableMemory(root_.path()), 4000);
  EXPECT_EQ(UsableCores(root_.path()), 1);
}

}  // namespace
}  // namespace embedserve::kernels::cpu
