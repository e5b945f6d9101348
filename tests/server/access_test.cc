#include "server/rpc/access.h"

#include <gtest/gtest.h>

#include "tests/temporary_folder.h"

namespace embedserve::server {
namespace {

TEST(AccessTest, OnlyLoopbackAddressesAreLoopback) {
  for (const char* address : {"127.0.0.1:1", "127.9.9.9:0", "[::1]:65535", "localhost:80"}) {
    EXPECT_TRUE(IsLoopback(address).value()) << address;
  }
  for (const char* address : {"0.0.0.0:1", "[::]:1", "128.0.0.1:1"}) {
    EXPECT_FALSE(IsLoopback(address).value()) << address;
  }
  for (const char* address : {"", ":1", "127.0.0.1", "127.0.0.1:65536", "127.0.0.1:-1"}) {
    EXPECT_FALSE(IsLoopback(address).ok()) << address;
  }
}

TEST(AccessTest, ATokenIsRandomPrivateAndKept) {
  namespace fs = std::filesystem;
  const testing::TemporaryFolder folder;
  const std::string token = LoadOrMakeToken(folder.path() / "a").value();
  EXPECT_EQ(token.size(), 48U);
  EXPECT_EQ(fs::status(folder.path() / "a").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(LoadOrMakeToken(folder.path() / "a").value(), token);
  EXPECT_NE(LoadOrMakeToken(folder.path() / "b").value(), token);
  EXPECT_FALSE(LoadOrMakeToken(folder.path() / "missing/c").ok());
}

}  // namespace
}  // namespace embedserve::server
