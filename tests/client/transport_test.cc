// Deadlines, cancellation, threads, broken connections, tokens and fork.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/client/fixture.h"
#include "tests/client/relay.h"

namespace embedserve::testing {
namespace {

using enum absl::StatusCode;

const Ints kIds = {1, 0};
const Floats kOnes = {1, 1, 1, 1};
const LookupRequest kLookup = {{{{"t"}}, kIds}};
const PushRequest kPush = {kLookup.batch, kOnes};
const Floats kFound = {3, 4, 1, 2};
const CallOptions kBrief = {.timeout = absl::Milliseconds(50)};

Floats Values(absl::StatusOr<LookupResult> result) {
  return Copy<float>(Ok(std::move(result)).values);
}

class Network : public ServerTest {
 protected:
  Network() { Ok(remote_.Lookup(kLookup)); }

  Relay relay_{server_.address()};
  const Client remote_{relay_.address(), {.shared_memory = false}};
};

TEST_F(Network, CallsShareOneConnectionAndIdsGoNarrow) {
  EXPECT_TRUE(Refused(remote_.Lookup({{{{"t"}}, Ints{4}}}), "ids[0]"));
  Ok(remote_.Lookup({{{{"t", v1::POOLING_SUM}}, Ints(100'000, 1), Ints{100'000}}}));
  EXPECT_EQ(relay_.connections, 1);
  EXPECT_NEAR(relay_.bytes_to_server, 400'000, 10'000);
}

TEST_F(Network, CallsOnNewConnectionsLeaveNoneOpen) {
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = open_files();
  for (int i = 0; i < 40; ++i) Ok(client_.CheckHealth());
  EXPECT_LT(open_files(), before + 20);
}

TEST_F(Network, RepeatedIdsOfAnUnpooledLookupAreSentOnce) {
  Ok(client_.CreateTable(Definition("a", 50, 64)));
  Ok(client_.CreateTable(Definition("b", 50, 64)));
  Ok(client_.Upsert({"b", Iota(50), RandomFloats(50 * 64)}));
  Ints ids(20'000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int64_t>(i * i % 47);
  const Ints lengths = {5'000, 0, 14'999, 1};
  for (const ArrayView& bags : {ArrayView(), ArrayView(lengths)}) {
    const LookupRequest request = {{{{"a"}, {"b"}}, ids, bags}};
    const LookupResult once = Ok(remote_.Lookup(request));
    const LookupResult each = Ok(client_.Lookup(request));
    EXPECT_EQ(once.values.shape(), each.values.shape());
    EXPECT_TRUE(Copy<float>(once.values) == Copy<float>(each.values));
    EXPECT_EQ(once.lengths.shape(), each.lengths.shape());
    EXPECT_EQ(Copy<int32_t>(once.lengths), Copy<int32_t>(each.lengths));
  }
  EXPECT_LT(relay_.bytes_to_server, 5'000);

  Ok(client_.CreateTable(Definition("c", 10'000, 64)));
  std::iota(ids.begin(), ids.begin() + 10'000, 0);
  const LookupRequest half = {{{{"c"}, {"b"}}, ids}};  // Only one feature has repeats.
  EXPECT_TRUE(Values(remote_.Lookup(half)) == Values(client_.Lookup(half)));
  EXPECT_NEAR(relay_.bytes_to_server, 43'000, 3'000);

  std::fill_n(ids.begin(), 10'000, 1);
  ids[12'345] = 50;
  EXPECT_TRUE(Refused(remote_.Lookup({{{{"a"}}, ids}}), "ids[12345]"));
  ids[12'345] = 0;
  Ok(client_.DropTable("a"));
  Ok(client_.CreateTable(Definition("a", 50, 32)));
  const LookupRequest stale = {{{{"a"}, {"b"}}, ids}};
  EXPECT_TRUE(Values(remote_.Lookup(stale)) == Values(client_.Lookup(stale)));
}

TEST_F(Network, HalfPrecisionGradientsTravelAsSuch) {
  const std::vector<uint16_t> zeros(200'000);
  Ok(remote_.Push({{{{"t"}}, Ints(100'000, 1)}, {v1::DTYPE_BFLOAT16, zeros.data(), {200'000}}}));
  EXPECT_NEAR(relay_.bytes_to_server, 800'000, 10'000);
}

TEST_F(Network, PiecesTakeSeveralConnections) {
  relay_.stalled = true;
  const Ints ids(1'000'000, 1);
  const Future pending = remote_.Async(&Client::Lookup, {{{{"t"}}, ids}});
  EXPECT_FALSE(pending.WaitFor(absl::Milliseconds(200)));
  relay_.stalled = false;
  EXPECT_EQ(Values(pending.Get()).size(), 2 * ids.size());
  EXPECT_GT(relay_.connections, 1);
}

TEST_F(Network, DeadlinesEndCallsAndTheNextOneWorks) {
  relay_.stalled = true;
  EXPECT_TRUE(Fails(remote_.Lookup(kLookup, kBrief), kDeadlineExceeded, "50ms"));
  EXPECT_TRUE(Fails(remote_.GetTable("t", kBrief), kDeadlineExceeded));
  EXPECT_TRUE(Fails(remote_.Async(&Client::Lookup, kLookup, kBrief).Get(), kDeadlineExceeded));
  const Client hasty(relay_.address(), {.timeout = absl::Milliseconds(50)});
  EXPECT_TRUE(Fails(hasty.CheckHealth(), kDeadlineExceeded));
  relay_.stalled = false;
  EXPECT_TRUE(Fails(remote_.Push(kPush, {.timeout = absl::ZeroDuration()}), kDeadlineExceeded));
  EXPECT_EQ(Values(remote_.Lookup(kLookup)), kFound);
}

TEST_F(Network, AbandonedPushIsNotAppliedAndItsMemoryIsFree) {
  constexpr int64_t kCount = 4'000'000;
  constexpr size_t kBytes = kCount * 2 * sizeof(float);
  void* gradients = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const int32_t id = 1;
  const PushRequest push = {{{{"t"}}, {&id, {kCount}, {0}}},
                            {v1::DTYPE_FLOAT32, gradients, {kCount, 2}}};
  Ok(remote_.Push(push));
  const int64_t sent = relay_.bytes_to_server;
  const auto stall_midway = [&] { return relay_.stalled.exchange(relay_.bytes_to_server > sent); };
  EXPECT_TRUE(Fails(remote_.Push(push, {.interrupted = stall_midway}), kCancelled));
  munmap(gradients, kBytes);
  relay_.stalled = false;
  EXPECT_EQ(Ok(remote_.GetTable("t")).step(), 1);
}

TEST_F(Network, TheHookRunsOnTheCallersThread) {
  relay_.stalled = true;
  int polls = 0;
  const auto interrupted = [&, caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return ++polls == 3;
  };
  EXPECT_TRUE(Fails(remote_.Lookup({{{{"t"}}, Ints(1'000'000, 1)}}, {.interrupted = interrupted}),
                    kCancelled));
  EXPECT_EQ(polls, 3);
}

TEST_F(Network, RunningAndQueuedFuturesCanBeCancelled) {
  relay_.stalled = true;
  std::vector<Future<absl::StatusOr<LookupResult>>> futures;
  while (futures.size() < 70) futures.push_back(remote_.Async(&Client::Lookup, kLookup));
  absl::Notification called;
  futures.front().OnReady([&] { called.Notify(); });
  EXPECT_FALSE(futures.back().WaitFor(absl::Milliseconds(50)));
  EXPECT_FALSE(called.HasBeenNotified());
  futures.back().Cancel();
  EXPECT_TRUE(futures.back().WaitFor(absl::ZeroDuration()));
  for (const auto& future : futures) future.Cancel();
  for (const auto& future : futures) EXPECT_TRUE(Fails(future.Get(), kCancelled));
  called.WaitForNotification();
}

TEST_F(Network, ALostReplyIsRetriedAndAWriteAppliedOnce) {
  relay_.lose_next_reply = true;
  EXPECT_EQ(Values(remote_.Lookup(kLookup)), kFound);
  EXPECT_EQ(relay_.connections, 2);

  Ok(remote_.Push(kPush));
  relay_.lose_next_reply = true;
  Ok(remote_.Push(kPush));
  EXPECT_EQ(relay_.connections, 3);
  EXPECT_EQ(Values(remote_.Lookup(kLookup)), (Floats{1, 2, -1, 0}));
  relay_.lose_next_reply = true;
  Ok(remote_.DropTable("t"));
}

TEST_F(Network, AWriteWithNoAnswerIsSentAgainAndAppliedOnce) {
  const Client eager(relay_.address(), {.resend_after = absl::Milliseconds(20)});
  Ok(eager.GetStatus());
  relay_.stalled = true;
  Future pushed = eager.Async(&Client::Push, kPush);
  absl::SleepFor(absl::Milliseconds(300));
  relay_.stalled = false;
  Ok(pushed.Get());
  EXPECT_GT(relay_.connections, 2);
  EXPECT_EQ(Ok(eager.GetTable("t")).step(), 1);
}

using Threads = ServerTest;

TEST_F(Threads, ShareAClient) {
  const Client split(server_.address(), {.piece_bytes = 1});
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 25; ++i) {
          const Future pushed = split.Async(&Client::Push, kPush);
          EXPECT_EQ(Values(split.Lookup({{{{"t"}}, Ints{3, 2}}})), (Floats{7, 8, 5, 6}));
          Ok(pushed.Get());
        }
      });
    }
  }
  EXPECT_EQ(Values(client_.Lookup(kLookup)), (Floats{-197, -196, -199, -198}));
}

TEST_F(Threads, FuturesOutliveTheirClientAndWaitWhenDropped) {
  const Future found = Client(server_.address()).Async(&Client::Lookup, kLookup);
  EXPECT_EQ(Values(found.Get()), kFound);
  static_cast<void>(client_.Async(&Client::Upsert, {"t", kIds, kOnes}));
  EXPECT_EQ(Values(client_.Lookup(kLookup)), kOnes);
}

TEST(Token, IsNeededForAllButHealth) {
  setenv("EMBEDSERVE_TOKEN", "sesame", 1);
  const ServerProcess server;
  unsetenv("EMBEDSERVE_TOKEN");
  const Client good(server.address(), {.token = "sesame"});
  CreateT(good);
  EXPECT_EQ(Values(good.Lookup(kLookup)), kFound);
  for (const char* token : {"", "wrong"}) {
    const Client bad(server.address(), {.token = token});
    EXPECT_TRUE(Fails(bad.Lookup(kLookup), kUnauthenticated));
    EXPECT_TRUE(Fails(bad.Push(kPush), kUnauthenticated));
    Ok(bad.CheckHealth());
  }
  EXPECT_TRUE(Refused(Client(server.address(), {.token = "sesame\n"}).ListTables(), "line end"));
}

using Options = ServerTest;

TEST_F(Options, TlsNeverFallsBackToPlainText) {
  EXPECT_TRUE(Fails(Client(server_.address(), {.tls_roots = ""}).CheckHealth(), kUnavailable));
  EXPECT_FALSE(Client(server_.address(), {.tls_roots = "no PEM"}).CheckHealth().ok());
}

TEST_F(Options, NonsenseIsAnError) {
  EXPECT_TRUE(Refused(Client(server_.address(), {.piece_bytes = 0}).ListTables(), "piece_bytes"));
}

using Fork = ServerTest;

TEST_F(Fork, ChildFailsAtOnceAndLeavesTheParentAlone) {
  std::optional<Client> client(server_.address());
  std::optional future(client->Async(&Client::Lookup, kLookup));
  std::optional result(Ok(client->Lookup({{{{"t"}}, Ints(100'000, 1)}})));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    const auto advised = [](const auto& outcome) {
      return Fails(outcome, kFailedPrecondition, "spawn");
    };
    const bool good = advised(client->Lookup(kLookup)) && advised(future->Get()) &&
                      advised(client->Async(&Client::Push, kPush).Get()) &&
                      advised(Client(server_.address()).CheckHealth()) &&
                      result->values.As<float>().back() == 4;
    future.reset();
    result.reset();
    client.reset();
    _exit(good ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Values(future->Get()), kFound);
  EXPECT_EQ(Values(client->Lookup(kLookup)), kFound);
}

}  // namespace
}  // namespace embedserve::testing
