#include "client/throttle.h"

#include <gtest/gtest.h>

#include "proto/overload.h"

namespace embedserve {
namespace {

// A client that wants 1,000 reads a second.
class ThrottleTest : public ::testing::Test {
 protected:
  // How many it sends in a second to a server that answers `capacity`, and fails the rest so.
  int Second(int capacity, const absl::Status& failure = Overloaded("busy")) {
    int sent = 0;
    for (int i = 0; i < 1000; ++i) {
      now_ += absl::Milliseconds(1);
      room_ = std::min(room_ + capacity, 3000);
      const absl::Status admitted = throttle_.Admit(now_);
      EXPECT_TRUE(admitted.ok() || IsOverloaded(admitted));
      if (!admitted.ok()) continue;
      ++sent;
      const bool fits = room_ >= 1000;
      if (fits) room_ -= 1000;
      throttle_.Note(fits ? absl::OkStatus() : failure, now_);
    }
    return sent;
  }

 private:
  Throttle throttle_;
  absl::Duration now_;
  int room_ = 0;  // In thousandths of a read.
};

TEST_F(ThrottleTest, AnOverloadedServerGetsLittleMoreThanItAnswersAndAllOnceItHasRecovered) {
  for (int second = 0; second < 20; ++second) Second(200);
  int sent = 0;
  for (int second = 0; second < 100; ++second) sent += Second(200);
  EXPECT_NEAR(sent, 100 * 300, 3000);
  Second(1000);
  EXPECT_EQ(Second(1000), 1000);
}

TEST_F(ThrottleTest, AFewRefusalsHoldNothingBack) {
  Second(1000);
  for (int second = 0; second < 10; ++second) EXPECT_EQ(Second(700), 1000);
}

TEST_F(ThrottleTest, OnlyTheServersWordStartsIt) {
  EXPECT_EQ(Second(0, absl::DeadlineExceededError("late")), 1000);
  EXPECT_EQ(Second(0, Exhausted("the reply is too large")), 1000);
  EXPECT_LT(Second(0), 1000);
}

}  // namespace
}  // namespace embedserve
