#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/kernels/reference.h"
#include "tests/kernels/suite.h"

namespace embedserve::kernels {
namespace {

using Floats = std::vector<float>;

// Both sides of each size at which a tree gains a leaf or a level.
constexpr uint32_t kPartSizes[] = {1,    15,   16,   17,   127,  128,  129,
                                   1023, 1024, 1025, 8192, 8193, 65537};

// Half are zero, and the rest span so many magnitudes that their sums are rounded.
Floats RandomWeights(Rig& rig, size_t count) {
  Floats weights = rig.RandomFloats(count);
  for (float& weight : weights) weight = weight > 0 ? std::pow(weight, 6.0F) : 0;
  return weights;
}

DrawJob DrawOf(Rig& rig, const WeightTree& tree, size_t count) {
  return {tree, rig.Below(1000), rig.Below(3), uint64_t{rig.Below(2)} << 40,
          rig.Output<uint32_t>("draws", count)};
}

std::vector<uint32_t> Draw(Rig& rig, const WeightTree& tree, size_t count) {
  const DrawJob job = DrawOf(rig, tree, count);
  rig.lane().Draw({&job, 1});
  rig.Wait();
  return {job.positions.begin(), job.positions.end()};
}

Floats Score(Rig& rig, const WeightTree& tree, const std::vector<uint32_t>& positions) {
  const std::span<float> scores = rig.Output<float>("scores", positions.size());
  const ScoreJob job{tree, rig.Host(positions), scores.data()};
  rig.lane().Score({&job, 1});
  rig.Wait();
  return {scores.begin(), scores.end()};
}

// Has a tree's weights and sums compared, and returns the tree as copied to the host.
WeightTree Keep(Rig& rig, const WeightTree& tree) {
  WeightTree copy = tree;
  copy.weights = rig.Output<float>("weights", tree.size()).data();
  copy.sums = rig.Output<double>("sums", tree.SumCount()).data();
  std::vector<LookupJob> jobs;
  const auto read = [&]<class T>(T* from, T* to, int64_t first, int64_t last) {
    constexpr int kFloats = sizeof(T) / sizeof(uint32_t);
    std::vector<uint32_t> slots;
    for (int64_t i = first; i < last; ++i) slots.push_back(i);
    const TableView view{.rows = from, .slots = static_cast<uint32_t>(last), .dim = kFloats};
    jobs.push_back({view, Pooling::kNone, rig.BagsOf(slots), to + first});
  };
  read(tree.weights, copy.weights, 0, tree.size());
  read(tree.sums, copy.sums, 0, tree.parts);  // Padding follows these.
  read(tree.sums, copy.sums, tree.RootOffset(0), tree.SumCount());
  rig.Lookup(jobs);
  rig.Wait();
  return copy;
}

TEST_P(KernelTest, TreesTakeEverySize) {
  for (const uint32_t parts : {1, 3, 9}) {
    Check([&](Rig& rig) {
      std::vector<BuildJob> builds;
      std::vector<DrawJob> draws;
      for (const uint32_t part_size : kPartSizes) {
        if (parts * part_size > 100000) continue;
        const WeightTree tree = rig.EmptyTree(parts, part_size);
        builds.push_back({tree, rig.Host(RandomWeights(rig, tree.size())).data()});
        draws.push_back(DrawOf(rig, tree, 127 + rig.Below(3)));
      }
      rig.lane().Build(rig.Host(builds));
      rig.lane().Draw(rig.Host(draws));
      for (const BuildJob& job : builds) {
        Keep(rig, job.tree);
        Score(rig, job.tree,
              rig.Distinct(std::min<int64_t>(job.tree.size(), 200), job.tree.size()));
      }
    });
  }
}

TEST_P(KernelTest, ReweighGivesTheSumsOfAFreshTree) {
  Check([](Rig& rig) {
    std::vector<ReweighJob> jobs;
    // The counts lie around the number of nodes at each level: 48, 6 and 3.
    for (const uint32_t count : {0, 1, 2, 3, 4, 5, 6, 7, 47, 48, 49, 6000}) {
      const WeightTree tree = rig.TreeOf(RandomWeights(rig, 6000), 3);
      jobs.push_back({tree, rig.Host(rig.Distinct(count, 6000)),
                      count % 3 == 2 ? nullptr : rig.Host(RandomWeights(rig, count)).data(),
                      count % 4 == 1 ? nullptr : rig.Output<float>("previous", count).data()});
    }
    // Neighbours share all their ancestors.
    jobs.push_back({rig.TreeOf(RandomWeights(rig, 70000)), rig.Host<uint32_t>({69999, 8, 9, 10}),
                    rig.Host<float>({1, 2, 3, 4}).data()});
    rig.lane().Reweigh(rig.Host(jobs));
    for (const ReweighJob& job : jobs) Keep(rig, job.tree);
  });
}

TEST_P(KernelTest, ReweighLeavesNoTraceOfAHugeWeight) {
  Check([](Rig& rig) {
    const WeightTree tree = rig.TreeOf({3e38F, 1e-17F, 0});
    const std::span<float> previous = rig.Output<float>("previous", 1);
    rig.lane().Reweigh(
        rig.Host<ReweighJob>({{tree, rig.Host<uint32_t>({0}), nullptr, previous.data()}}));
    EXPECT_EQ(Draw(rig, tree, 50), std::vector<uint32_t>(50, 1));
    EXPECT_EQ(Score(rig, tree, {0, 1, 2}), (Floats{-INFINITY, 0, -INFINITY}));
    EXPECT_EQ(previous[0], 3e38F);
  });
}

TEST_P(KernelTest, DrawsFollowTheWeights) {
  Check([](Rig& rig) {
    const std::pair<Floats, uint32_t> trees[] = {
        {{0.1F, 0.8F, 0.1F}, 1}, {{3e38F, 3e38F}, 1}, {{1e-45F, 0, 0, 0, 0, 3e-45F}, 3}};
    for (const auto& [weights, parts] : trees) {
      const WeightTree tree = rig.TreeOf(weights, parts);
      const std::vector<uint32_t> draws = Draw(rig, tree, 20000);
      double total = 0;
      for (const float weight : weights) total += weight;
      for (uint32_t i = 0; i < weights.size(); ++i) {
        const double share = weights[i] / total;
        EXPECT_NEAR(std::ranges::count(draws, i) / 20000.0, share, share > 0 ? 0.015 : 0);
        EXPECT_NEAR(std::exp(Score(rig, tree, {i})[0]), share, 1e-6);
      }
    }
  });
}

TEST_P(KernelTest, ExtremeRandomValuesNeverDrawAZeroWeight) {
  Check([](Rig& rig) {
    for (const uint32_t part_size : {1, 2, 17, 129, 1025}) {
      for (const uint32_t parts : {2, 9}) {
        Floats weights = RandomWeights(rig, size_t{parts} * part_size);
        weights.front() = weights.back() = 0;
        weights[weights.size() / 2] = 0.5F;
        const WeightTree tree = Keep(rig, rig.TreeOf(weights, parts));
        const auto first = std::ranges::find_if(weights, [](float weight) { return weight > 0; });
        EXPECT_EQ(DrawWith(tree, 0), first - weights.begin());
        EXPECT_GT(weights.at(DrawWith(tree, UINT64_MAX)), 0);
      }
    }
  });
}

TEST_P(KernelTest, DrawsReachPastTheIntegersOfAFloat) {
  Check([](Rig& rig) {
    constexpr uint32_t kLast = (1 << 24) + 1;
    const WeightTree tree = rig.EmptyTree(1, kLast + 1);
    rig.lane().Build(rig.Host<BuildJob>({{tree}}));
    EXPECT_EQ(Draw(rig, tree, 3), std::vector<uint32_t>(3, kNone));
    EXPECT_EQ(Score(rig, tree, {kLast}), Floats{-INFINITY});
    rig.lane().Reweigh(
        rig.Host<ReweighJob>({{tree, rig.Host<uint32_t>({kLast}), rig.Host<float>({2}).data()}}));
    EXPECT_EQ(Draw(rig, tree, 3), std::vector<uint32_t>(3, kLast));
  });
}

TEST_P(KernelTest, DrawsWithoutWeightsAreUniform) {
  Check([](Rig& rig) {
    const std::vector<uint32_t> draws = Draw(rig, {.parts = 2, .part_size = 2}, 20000);
    for (uint32_t i = 0; i < 4; ++i) EXPECT_NEAR(std::ranges::count(draws, i), 5000, 300);
    EXPECT_GT(std::ranges::max(Draw(rig, {.part_size = kNone - 1}, 100)), uint32_t{INT32_MAX});
  });
}

TEST_P(KernelTest, DrawsDoNotDependOnTheirBatch) {
  Check([](Rig& rig) {
    const WeightTree tree = rig.TreeOf(RandomWeights(rig, 1000));
    const std::span<uint32_t> whole = rig.Output<uint32_t>("whole", 1500);
    const std::span<uint32_t> pieces = rig.Output<uint32_t>("pieces", 1500);
    std::vector<DrawJob> jobs = {{tree, 7, 2, 0, whole}};
    for (size_t i = 0; i < 1500; i += 3) jobs.push_back({tree, 7, 2, i, pieces.subspan(i, 3)});
    rig.lane().Draw(rig.Host(jobs));
    rig.Wait();
    EXPECT_TRUE(std::ranges::equal(whole, pieces));
  });
}

TEST_P(KernelTest, TreesTakeEmptyJobs) {
  Check([](Rig& rig) {
    const WeightTree tree = rig.TreeOf({1, 2});
    rig.lane().Build({});
    rig.lane().Reweigh({});
    rig.lane().Draw({});
    rig.lane().Score({});
    rig.lane().Reweigh(rig.Host<ReweighJob>({{tree}}));
    rig.lane().Draw(rig.Host<DrawJob>({{tree}}));
    rig.lane().Score(rig.Host<ScoreJob>({{tree}}));
    EXPECT_EQ(Keep(rig, tree).Total(), 3);
  });
}

}  // namespace
}  // namespace embedserve::kernels
