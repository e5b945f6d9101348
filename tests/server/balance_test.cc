#include "server/cluster/balance.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

namespace embedserve::server {
namespace {

int CopiesMade(const Assignment& before, const Assignment& after) {
  int made = 0;
  for (size_t cell = 0; cell < after.size(); ++cell) {
    for (const uint64_t member : after[cell]) made += std::ranges::count(before[cell], member) == 0;
  }
  return made;
}

int CopiesOf(const Assignment& cells, uint64_t member) {
  return std::accumulate(cells.begin(), cells.end(), 0, [&](int sum, const auto& cell) {
    return sum + static_cast<int>(std::ranges::count(cell, member));
  });
}

void ExpectEven(const Assignment& cells, const std::set<uint64_t>& members, size_t replicas) {
  std::map<uint64_t, int> primaries;
  for (const auto& cell : cells) {
    ASSERT_EQ(std::set(cell.begin(), cell.end()).size(), std::min(replicas, members.size()));
    ASSERT_TRUE(std::ranges::all_of(cell, [&](uint64_t each) { return members.contains(each); }));
    ++primaries[cell.front()];
  }
  for (const uint64_t a : members) {
    for (const uint64_t b : members) {
      EXPECT_LE(CopiesOf(cells, a) - CopiesOf(cells, b), 1);
      EXPECT_LE(primaries[a] - primaries[b], 1);
    }
  }
  EXPECT_EQ(Balance(cells, members, static_cast<int>(replicas)), cells);
}

class BalanceTest : public testing::TestWithParam<std::tuple<int, int, int>> {};

TEST_P(BalanceTest, MovesOnlyTheCopiesOfTheServerThatComesOrGoes) {
  const auto [count, replicas, most] = GetParam();
  Assignment cells(count);
  std::set<uint64_t> members;
  const auto id = [](int server) { return server * uint64_t{0x9e3779b97f4a7c15}; };
  for (int server = 1; server <= most; ++server) {
    members.insert(id(server));
    const Assignment next = Balance(cells, members, replicas);
    ExpectEven(next, members, replicas);
    EXPECT_EQ(CopiesMade(cells, next), CopiesOf(next, id(server)));
    cells = next;
  }
  for (int server = 1; server + replicas <= most; ++server) {
    members.erase(id(server));
    const Assignment next = Balance(cells, members, replicas);
    ExpectEven(next, members, replicas);
    EXPECT_EQ(CopiesMade(cells, next), CopiesOf(cells, id(server))) << members.size();
    cells = next;
  }
}

INSTANTIATE_TEST_SUITE_P(, BalanceTest,
                         testing::Values(std::tuple(12, 1, 5), std::tuple(12, 2, 4),
                                         std::tuple(12, 3, 6), std::tuple(1, 2, 3),
                                         std::tuple(7, 2, 9), std::tuple(120, 2, 30)));

}  // namespace
}  // namespace embedserve::server
