#include "server/batching/batcher.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

namespace embedserve::server {
namespace {

struct Work {
  int id = 0;
  int64_t size = 0;
  int64_t effort = 0;
  int64_t bytes() const { return size; }
  int64_t work() const { return effort; }
};

// Requests that are submitted from inside the first batch arrive while its lane is busy.
class BatcherTest : public ::testing::Test {
 protected:
  void Run(const BatcherOptions& options, std::function<void()> meanwhile,
           std::function<void()> later = nullptr) {
    Batcher<Work> batcher(options, [&](int /*lane*/, auto batch, auto statuses) {
      batches_.emplace_back();
      for (size_t i = 0; i < batch.size(); ++i) {
        batches_.back().push_back(batch[i]->id);
        if (batch[i]->id < 0) statuses[i] = absl::InvalidArgumentError("negative");
      }
      if (meanwhile) std::exchange(meanwhile, std::exchange(later, nullptr))();
    });
    batcher_ = &batcher;
    Submit({0});
  }

  Caller& Submit(Work work, absl::Duration timeout = absl::InfiniteDuration()) {
    Caller& caller = callers_.emplace_back();
    caller.deadline = absl::Now() + timeout;
    batcher_->Submit(work_.emplace_back(work), caller, [this, work](const absl::Status& status) {
      EXPECT_TRUE(codes_.emplace(work.id, status.code()).second);
    });
    return caller;
  }

  std::vector<std::vector<int>> batches_;
  std::map<int, absl::StatusCode> codes_;

  Batcher<Work>* batcher_ = nullptr;

 private:
  std::deque<Work> work_;
  std::deque<Caller> callers_;
};

using Batches = std::vector<std::vector<int>>;
constexpr int64_t kMega = 1 << 20;

TEST_F(BatcherTest, AnIdleLaneRunsAtOnceAndArrivalsFormTheNextBatch) {
  Run({}, [&] {
    for (const int id : {1, -2, 3}) Submit({id});
  });
  EXPECT_EQ(batches_, (Batches{{0}, {1, -2, 3}}));
  EXPECT_EQ(codes_[-2], absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(codes_.at(3), absl::StatusCode::kOk);
}

TEST_F(BatcherTest, ASecondLaneDoesNotWaitForTheFirst) {
  Run({.lanes = 2}, [&] {
    Submit({1});
    EXPECT_EQ(codes_.count(1), 1U);
  });
}

TEST_F(BatcherTest, BatchesAreBoundedInSizeAndBytes) {
  Run({.max_batch_size = 3, .max_batch_bytes = 3 * kMega}, [&] {
    for (const int id : {1, 2, 3, 4}) Submit({id});
    Submit({5, 2 * kMega});
    Submit({6, 9 * kMega});
    Submit({7});
  });
  EXPECT_EQ(batches_, (Batches{{0}, {1, 2, 3}, {4, 5}, {6}, {7}}));
}

TEST_F(BatcherTest, LongWorkFillsABatchThoughItIsSmall) {
  Run({}, [&] {
    for (const int id : {1, 2, 3}) Submit({id, 0, 100 * kMega});
  });
  EXPECT_EQ(batches_, (Batches{{0}, {1, 2}, {3}}));
}

TEST_F(BatcherTest, ARequestThatHasUsedHalfItsTimeGivesWayOnlyToABacklog) {
  Run({.max_batch_size = 1}, [&] {
    Caller& first = Submit({1});
    Submit({2}).deadline = absl::Now() + absl::Hours(1);
    Caller& last = Submit({3});
    absl::SleepFor(absl::Seconds(2));
    first.deadline = last.deadline = absl::Now() + absl::Seconds(1.9);
  });
  EXPECT_EQ(batches_, (Batches{{0}, {2}, {3}}));
  EXPECT_EQ(codes_[1], absl::StatusCode::kResourceExhausted);
}

TEST_F(BatcherTest, NoneGivesWayIfAllFitInOneBatch) {
  Run({.max_batch_size = 3}, [&] {
    const std::array late = {&Submit({1}), &Submit({2}), &Submit({3})};
    absl::SleepFor(absl::Seconds(2));
    for (Caller* caller : late) caller->deadline = absl::Now() + absl::Seconds(1.9);
  });
  EXPECT_EQ(batches_, (Batches{{0}, {1, 2, 3}}));
}

TEST_F(BatcherTest, OnceOneHasGivenWayOthersLikeItAreRefusedAsTheyCome) {
  const auto backlog = [&] {
    Caller& late = Submit({1});
    Submit({2}, absl::Seconds(3)).deadline = absl::InfiniteFuture();
    Submit({3});
    absl::SleepFor(absl::Seconds(2));
    late.deadline = absl::Now() + absl::Seconds(1.9);
  };
  Run({.max_batch_size = 1, .calm = absl::Hours(1)}, backlog, [&] {
    EXPECT_TRUE(IsOverloaded(batcher_->Screen(Submit({4}, absl::Seconds(3)))));
    EXPECT_TRUE(batcher_->Screen(Submit({5}, absl::Hours(1))).ok());
    EXPECT_EQ(codes_.at(4), absl::StatusCode::kResourceExhausted);
  });
  EXPECT_EQ(batches_, (Batches{{0}, {2}, {3}, {5}}));
}

TEST_F(BatcherTest, AFullQueueRefuses) {
  Run({.max_queue_bytes = 3 * kMega}, [&] {
    Submit({1, 2 * kMega});
    Submit({2, 2 * kMega});
    Submit({3});
  });
  EXPECT_EQ(batches_, (Batches{{0}, {1, 3}}));
  EXPECT_EQ(codes_[2], absl::StatusCode::kResourceExhausted);
}

TEST_F(BatcherTest, ExpiredAndCancelledRequestsAreNotRun) {
  Run({}, [&] {
    Submit({1}).deadline = absl::InfinitePast();
    Submit({2}).cancelled = true;
    Submit({3});
  });
  EXPECT_EQ(batches_, (Batches{{0}, {3}}));
  EXPECT_EQ(codes_[1], absl::StatusCode::kDeadlineExceeded);
  EXPECT_EQ(codes_[2], absl::StatusCode::kCancelled);
}

TEST(BatcherThreadsTest, EveryRequestIsDoneOnceAndNoLaneIsShared) {
  std::atomic<int> busy[3] = {};
  std::atomic<int> done = 0;
  Batcher<Work> batcher({.lanes = 3, .max_batch_size = 4, .wait = absl::Microseconds(20)},
                        [&](int lane, auto /*batch*/, auto /*statuses*/) {
                          EXPECT_EQ(++busy[lane], 1);
                          std::this_thread::yield();
                          --busy[lane];
                        });
  Work work;
  const Caller caller;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 500; ++i) batcher.Submit(work, caller, [&](auto) { ++done; });
      });
    }
  }
  EXPECT_EQ(done, 4000);
  EXPECT_EQ(batcher.requests(), 4000);
}

}  // namespace
}  // namespace embedserve::server
