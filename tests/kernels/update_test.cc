#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "tests/kernels/suite.h"

namespace embedserve::kernels {
namespace {

using Floats = std::vector<float>;

GradientPart PartOf(Rig& rig, const Bags& bags, const Floats& gradients) {
  return {bags, rig.Host(gradients).data()};
}

// Slot s occurs counts[s] times, in random order.
std::vector<uint32_t> Shuffled(Rig& rig, std::span<const uint32_t> counts) {
  std::vector<uint32_t> sorted;
  for (uint32_t slot = 0; slot < counts.size(); ++slot) {
    sorted.insert(sorted.end(), counts[slot], slot);
  }
  std::vector<uint32_t> slots = rig.Distinct(sorted.size(), sorted.size());
  for (uint32_t& slot : slots) slot = sorted[slot];
  return slots;
}

TEST_P(KernelTest, UpdateMergesDuplicatesAcrossParts) {
  Check([](Rig& rig) {
    const Adagrad adagrad{1, 0};
    const TableView table = rig.TableOf({.dim = 1}, {5, 0}, adagrad);
    rig.Update({rig.UpdateOf(
        table, {PartOf(rig, rig.BagsOf({1}), {3}), PartOf(rig, rig.BagsOf({1}), {4})}, adagrad)});
    EXPECT_EQ(rig.Rows(table), (Floats{5, -1}));
    EXPECT_EQ(rig.State(table), (Floats{0, 49}));
  });
}

TEST_P(KernelTest, UpdateScalesByFrequency) {
  Check([](Rig& rig) {
    const TableView table = rig.TableOf({.dim = 1}, {0, 0, 0, 0});
    rig.Update({rig.UpdateOf(table, {PartOf(rig, rig.BagsOf({2, 2, 2, 3}, {4}), {1})}, Sgd{1},
                             {.divisor = 2, .scale_by_frequency = true})});
    EXPECT_EQ(rig.Rows(table), (Floats{0, 0, -0.5, -0.5}));
  });
}

TEST_P(KernelTest, UpdateSumsInFloat32) {
  Check([](Rig& rig) {
    const TableView table = rig.TableOf({.dim = 1, .dtype = Dtype::kFloat16}, {2048});
    Floats gradients(32, 1);
    gradients[0] = 2048;
    const Bags bags = rig.BagsOf(std::vector<uint32_t>(32, 0));
    rig.Update({rig.UpdateOf(table, {PartOf(rig, bags, gradients)}, Sgd{1})});
    EXPECT_EQ(rig.Rows(table), Floats{-31});
  });
}

TEST_P(KernelTest, UpdateKeepsStepsSmallerThanTheLastPlace) {
  Check([](Rig& rig) {
    for (const Dtype dtype : {Dtype::kFloat16, Dtype::kBFloat16}) {
      const TableView table = rig.TableOf({.dim = 32, .dtype = dtype}, Floats(32, 1));
      const GradientPart part = PartOf(rig, rig.BagsOf({0}), Floats(32, 1));
      for (uint64_t step = 1; step <= 1000; ++step) {
        rig.Update({rig.UpdateOf(table, {part}, Sgd{1e-4F}, {.step = step})});
        rig.Wait();
      }
      const Floats row = rig.Rows(table);
      EXPECT_NEAR(std::reduce(row.begin(), row.end()) / 32, 0.9, 0.015);
    }
  });
}

TEST_P(KernelTest, UpdateTakesEveryDimTypeAndOptimizer) {
  for (const int dim : kDims) {
    Check([&](Rig& rig) {
      std::vector<UpdateJob> jobs;
      for (const Dtype dtype : kDtypes) {
        for (const Optimizer& optimizer : kOptimizers) {
          for (const float max_norm : {INFINITY, 2.0F}) {
            const TableView table = rig.RandomTable({.slots = 4,
                                                     .dim = dim,
                                                     .dtype = dtype,
                                                     .max_norm = max_norm,
                                                     .keys = {2, 8, 3, 4}},
                                                    optimizer);
            // Row 0 has a long list and row 2 none.
            const uint32_t counts[] = {dim > 200 && jobs.size() % 7 != 0 ? 2U : 35U, 1, 0, 3};
            const Bags bags = rig.BagsOf(Shuffled(rig, counts), {2, 0, counts[0] + 2});
            jobs.push_back(rig.UpdateOf(table, {rig.RandomGradients(table, rig.Weighted(bags))},
                                        optimizer, {.step = uint64_t{1} << 40}));
          }
        }
      }
      rig.Update(jobs);
      for (UpdateJob& job : jobs) job.rule = {2, 0.01F, 3, true};
      rig.Update(jobs);
      for (const UpdateJob& job : jobs) rig.Keep(job.table);
    });
  }
}

TEST_P(KernelTest, UpdateTakesEveryLength) {
  Check([](Rig& rig) {
    for (const Optimizer& optimizer : {kOptimizers[0], kOptimizers[2]}) {
      const int dim = optimizer.index() == 0 ? 3 : 8;
      const TableView table =
          rig.RandomTable({.slots = std::size(kLengths), .dim = dim}, optimizer);
      const Bags bags = rig.BagsOf(Shuffled(rig, kLengths));
      rig.Update({rig.UpdateOf(table, {rig.RandomGradients(table, bags)}, optimizer)});
      rig.Keep(table);
      // Alone, each length is all of its job.
      for (const uint32_t length : kLengths) {
        const Bags one_row = rig.BagsOf(std::vector<uint32_t>(length, 1));
        rig.Update({rig.UpdateOf(table, {rig.RandomGradients(table, one_row)}, optimizer)});
        rig.Keep(table);
      }
    }
  });
}

TEST_P(KernelTest, UpdateTakesLongListsAtEveryOffset) {
  Check([](Rig& rig) {
    for (const uint32_t length : {17, 33, 65, 1025, 1057}) {
      const TableView table = rig.RandomTable({.slots = 34, .dim = 4});
      const Bags bags = rig.BagsOf(Shuffled(rig, std::vector<uint32_t>(34, length)));
      rig.Update({rig.UpdateOf(table, {rig.RandomGradients(table, bags)}, Sgd{1})});
      rig.Keep(table);
    }
    const TableView wide = rig.RandomTable({.slots = 2, .dim = 260, .max_norm = 9}, kOptimizers[2]);
    const GradientPart part = rig.RandomGradients(wide, rig.RandomBags(wide, {1200, 0, 1000}));
    rig.Update({rig.UpdateOf(wide, {part}, kOptimizers[2])});
    rig.Keep(wide);
  });
}

TEST_P(KernelTest, UpdateTakesPartsInOrder) {
  Check([](Rig& rig) {
    for (const int dim : {5, 64}) {
      const TableView table = rig.RandomTable({.slots = 7, .dim = dim}, kOptimizers[3]);
      // Small parts lie on both sides of one that is large enough to travel alone.
      const Bags many{rig.RandomBags(table, {4000}).slots};
      rig.Update(
          {rig.UpdateOf(table,
                        {rig.RandomGradients(table, rig.RandomBags(table, {3, 0, 40})),
                         {},
                         rig.RandomGradients(table, many),
                         rig.RandomGradients(table, rig.Weighted(rig.RandomBags(table, {9}))),
                         rig.RandomGradients(table, rig.BagsOf({}, {0, 0})),
                         rig.RandomGradients(table, rig.BagsOf({6, 6, 0}))},
                        kOptimizers[3])});
      rig.Keep(table);
    }
  });
}

TEST_P(KernelTest, UpdateKeepsManyTablesApart) {
  Check([](Rig& rig) {
    // Neighbouring jobs name the same slots, which are their tables' first and last.
    std::vector<UpdateJob> jobs;
    for (int i = 0; i < 200; ++i) {
      const Optimizer& optimizer = rig.OneOf(kOptimizers);
      const TableView table = rig.RandomTable(
          {.slots = 1 + rig.Below(2), .dim = kDims[rig.Below(8)], .dtype = rig.OneOf(kDtypes)},
          optimizer);
      const Bags bags = rig.RandomBags(table, {rig.Below(3), rig.Below(2) * 70});
      jobs.push_back(rig.UpdateOf(table, {rig.RandomGradients(table, bags)}, optimizer));
    }
    rig.Update(jobs);
    for (const UpdateJob& job : jobs) rig.Keep(job.table);
  });
}

TEST_P(KernelTest, UpdateSortsByEveryBitOfTheSlot) {
  Check([](Rig& rig) {
    for (const uint32_t slots : {2047, 2048, 2049, 70000}) {
      const TableView table = rig.RandomTable({.slots = slots, .dim = 1}, kOptimizers[1]);
      const Bags bags = rig.RandomBags(table, std::vector<uint32_t>(slots / 10, 10));
      const Bags ends = rig.BagsOf({slots - 1, 0, slots - 1, 0});
      rig.Update(
          {rig.UpdateOf(table, {rig.RandomGradients(table, bags), rig.RandomGradients(table, ends)},
                        kOptimizers[1])});
      rig.Keep(table);
    }
  });
}

TEST_P(KernelTest, UpdateSaturatesAndCounts) {
  Check([](Rig& rig) {
    const TableView table = rig.TableOf({.dim = 3, .dtype = Dtype::kFloat16}, {0, 0, 0});
    const UpdateJob job =
        rig.UpdateOf(table, {PartOf(rig, rig.BagsOf({0}), {1e6, -1e6, 1})}, Sgd{1});
    *job.saturated = 100;
    rig.Update({job});
    EXPECT_EQ(rig.Rows(table), (Floats{-65504, 65504, -1}));
    EXPECT_EQ(*job.saturated, 102);
  });
}

TEST_P(KernelTest, UpdateStepsEachColumnOnceWhereverOneOverflows) {
  Check([](Rig& rig) {
    constexpr int kDim = 77;
    const Adagrad adagrad{1, 0};
    for (const int column : {0, 31, 40, 70, 76}) {
      const TableView table = rig.TableOf({.dim = kDim}, Floats(kDim, 5), adagrad);
      Floats gradients(kDim, 2);
      gradients[column] = 1e30F;
      const UpdateJob job = rig.UpdateOf(table, {PartOf(rig, rig.BagsOf({0}), gradients)}, adagrad);
      rig.Update({job});
      Floats values(kDim, 4);
      values[column] = 5 - 1e30F / std::sqrt(FLT_MAX);
      Floats state(kDim, 4);
      state[column] = FLT_MAX;
      EXPECT_EQ(rig.Rows(table), values);
      EXPECT_EQ(rig.State(table), state);
      EXPECT_EQ(*job.saturated, 1);
    }
  });
}

TEST_P(KernelTest, UpdateStoresOnlyFiniteValues) {
  Check([](Rig& rig) {
    // Without eps, a gradient of zero gives 0 / 0. Column 3 sums to infinity minus infinity.
    Floats gradients;
    for (int i = 0; i < 64; ++i) {
      gradients.insert(gradients.end(), {3e38F, -1e25F, 0, i < 32 ? 3e38F : -3e38F, 1e-42F});
    }
    std::vector<uint32_t> slots(64, 0);
    const GradientPart huge = PartOf(rig, rig.BagsOf(slots), gradients);
    const GradientPart zero = PartOf(rig, rig.BagsOf({1}), Floats(5, 0));
    for (const Optimizer& optimizer :
         {Optimizer(Sgd{100}), Optimizer(Adagrad{1, 0}), Optimizer(RowwiseAdagrad{1, 0}),
          Optimizer(Adam{1, 0, 0.1F, 0.001F})}) {
      for (const Dtype dtype : kDtypes) {
        for (const float max_norm : {INFINITY, 2.0F}) {
          const TableView table = rig.RandomTable(
              {.slots = 2, .dim = 5, .dtype = dtype, .max_norm = max_norm}, optimizer);
          const UpdateJob job = rig.UpdateOf(table, {huge, zero}, optimizer);
          rig.Update({job});
          rig.Update({job});
          for (const float value : rig.Rows(table)) EXPECT_TRUE(std::isfinite(value));
          EXPECT_GT(*job.saturated, 0);
          if (table.state_width == 0) continue;
          for (const float value : rig.State(table)) EXPECT_TRUE(std::isfinite(value));
        }
      }
    }
  });
}

TEST_P(KernelTest, UpdateTakesEmptyJobs) {
  Check([](Rig& rig) {
    const Optimizer& adam = kOptimizers[3];
    const TableView table = rig.RandomTable({.slots = 3, .dim = 4}, adam);
    const Floats before = rig.Rows(table);
    rig.Update({});
    rig.Update(
        {rig.UpdateOf(table, {}, adam), rig.UpdateOf(rig.RandomTable({.dim = 4}), {}, Sgd{})});
    rig.Update({rig.UpdateOf(table, {{}, rig.RandomGradients(table, rig.BagsOf({}, {0}))}, adam,
                             {.weight_decay = 1})});
    EXPECT_EQ(rig.Rows(table), before);
    EXPECT_EQ(rig.State(table), Floats(24, 0));
  });
}

TEST_P(KernelTest, StagingTouchesNoTable) {
  Check([](Rig& rig) {
    const TableView table = rig.TableOf({.dim = 1}, {10});
    const Bags bags = rig.BagsOf(std::vector<uint32_t>(2000, 0));
    rig.lane().StageUpdate(
        rig.Host<UpdateJob>({rig.UpdateOf(table, {PartOf(rig, bags, Floats(2000, 1))}, Sgd{1})}));
    rig.Wait();

    // Meanwhile another lane reads and changes the row, and takes what scratch memory it can.
    Rig other(rig.device());
    EXPECT_EQ(other.Rows(table), Floats{10});
    other.Update({other.UpdateOf(table, {PartOf(other, bags, Floats(2000, -2))}, Sgd{1})});
    other.Wait();

    rig.lane().ApplyUpdate();
    EXPECT_EQ(rig.Rows(table), Floats{2010});
  });
}

}  // namespace
}  // namespace embedserve::kernels
