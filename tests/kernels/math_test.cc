// The row math that the reference shares with the back ends, against truths that it does not.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "kernels/jobs.h"
#include "kernels/math/order.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/rig.h"

namespace embedserve::kernels {
namespace {

template <class T>
class HalfTest : public testing::Test {
 protected:
  static constexpr int kFractionBits = std::is_same_v<T, Float16> ? 10 : 7;
  static constexpr int kBias = std::is_same_v<T, Float16> ? 15 : 127;
  static constexpr int kInfinity = 0x7fff >> kFractionBits << kFractionBits;

  // What positive bits mean in IEEE 754, with infinity read as one more power of two.
  static double ValueOf(int bits) {
    const int exponent = bits >> kFractionBits;
    const int fraction = bits % (1 << kFractionBits) + (exponent > 0 ? 1 << kFractionBits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - kBias - kFractionBits);
  }
};
using Halves = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(HalfTest, Halves);

TYPED_TEST(HalfTest, WidensEveryValue) {
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const float wide = Widen(TypeParam{static_cast<uint16_t>(bits)});
    const int magnitude = bits & 0x7fff;
    ASSERT_EQ(std::isnan(wide), magnitude > this->kInfinity) << bits;
    ASSERT_EQ(Narrow<TypeParam>(wide).bits, std::isnan(wide) ? 0x7fff : bits);
    if (std::isnan(wide)) continue;
    ASSERT_EQ(std::signbit(wide), bits > 0x7fff) << bits;
    ASSERT_EQ(std::abs(wide), magnitude == this->kInfinity ? INFINITY : this->ValueOf(magnitude));
  }
  EXPECT_EQ(kLargest<TypeParam>, this->ValueOf(this->kInfinity - 1));
}

TYPED_TEST(HalfTest, NarrowsToTheNearestWithTiesToEven) {
  for (int bits = 0; bits < this->kInfinity; ++bits) {
    const auto tie = static_cast<float>((this->ValueOf(bits) + this->ValueOf(bits + 1)) / 2);
    ASSERT_EQ(Narrow<TypeParam>(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow<TypeParam>(tie).bits, bits + bits % 2);
    ASSERT_EQ(Narrow<TypeParam>(-tie).bits, 0x8000 + bits + bits % 2);
    ASSERT_EQ(Narrow<TypeParam>(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Narrow<TypeParam>(FLT_MAX).bits, this->kInfinity);
}

TYPED_TEST(HalfTest, RoundsStochasticallyWithoutBias) {
  const int smallest_normal = 1 << this->kFractionBits;
  for (const int below :
       {0, 5, smallest_normal - 1, smallest_normal, 0x3bff, this->kInfinity - 2}) {
    const double gap = this->ValueOf(below + 1) - this->ValueOf(below);
    for (const double share : {0.0, 1.0 / 1024, 0.375, 1023.0 / 1024, 1.0}) {
      const auto x = static_cast<float>(this->ValueOf(below) + share * gap);
      int ups = 0;
      for (uint32_t noise = 0; noise <= 0xffff; ++noise) {
        const int rounded = NarrowStochastically<TypeParam>(x, noise).bits;
        ASSERT_TRUE(rounded == below || rounded == below + 1) << x;
        ASSERT_EQ(NarrowStochastically<TypeParam>(-x, noise).bits, 0x8000 + rounded);
        ups += rounded - below;
      }
      EXPECT_EQ(ups, share * 65536) << x;
    }
  }
  EXPECT_EQ(NarrowStochastically<TypeParam>(kLargest<TypeParam>, 0xffff).bits, this->kInfinity - 1);
}

TEST(Scalars, LogIsWithinAFewUnitsOfLibm) {
  for (uint32_t bits = 0x00800000; bits < 0x7f800000; bits += 4099) {
    const auto x = BitCast<float>(bits);
    ASSERT_NEAR(Log(x), std::log(double{x}), 3e-7 * std::abs(std::log(x))) << x;
    const double tiny = double{x} * 1e-60;
    ASSERT_NEAR(Log(tiny), std::log(tiny), 3e-7 * std::abs(std::log(tiny))) << tiny;
  }
  EXPECT_EQ(Log(1.0), 0);
  EXPECT_FLOAT_EQ(Log(1 - 1e-12), std::log(1 - 1e-12));
}

TEST(Scalars, SaturateClampsAndCounts) {
  int count = 0;
  EXPECT_EQ(Saturate(-5, 5, 1, count), -5);
  EXPECT_EQ(count, 0);
  EXPECT_EQ(Saturate(INFINITY, 5, 1, count), 5);
  EXPECT_EQ(Saturate(-6, 5, 1, count), -5);
  EXPECT_EQ(Saturate(NAN, 5, 1, count), 1);
  EXPECT_EQ(count, 3);
}

TEST(Randomness, PhiloxGivesItsPublishedAnswer) {
  const RandomBits bits = Philox(0, Purpose::kInitialValue, 0, 0, 0);
  EXPECT_EQ(std::vector(bits.word, bits.word + 4),
            (std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
}

TEST(Randomness, EveryBitOfEveryArgumentCounts) {
  std::vector<uint32_t> words;
  const auto add = [&](const RandomBits& bits) { words.push_back(bits.word[0]); };
  constexpr Purpose kFirst = Purpose::kInitialValue;
  for (const Purpose purpose : {kFirst, Purpose::kRounding, Purpose::kDraw}) {
    add(Philox(0, purpose, 0, 0, 0));
  }
  for (int i = 0; i < 64; ++i) {
    add(Philox(uint64_t{1} << i, kFirst, 0, 0, 0));
    add(Philox(0, kFirst, uint64_t{1} << i, 0, 0));
    if (i < 50) add(Philox(0, kFirst, 0, uint64_t{1} << i, 0));
    if (i < 12) add(Philox(0, kFirst, 0, 0, 1U << i));
  }
  std::ranges::sort(words);
  EXPECT_EQ(std::ranges::adjacent_find(words), words.end());
}

// The largest gap between the distribution of initial values and `cdf`, and their moments.
struct Sample {
  double distance = 0;
  double moment[5] = {};
  double neighbour_product = 0;
};

template <bool kNormal>
Sample SampleInitialValues(const Initializer& initializer, double (*cdf)(double)) {
  constexpr int kKeys = 100000;
  Sample sample;
  std::vector<double> values;
  for (int key = 0; key < kKeys; ++key) {
    const InitialBlock block = InitialValues<kNormal>(initializer, 7, key, key % 3);
    values.insert(values.end(), std::begin(block.value), std::end(block.value));
    sample.neighbour_product += block.value[0] * block.value[1] / kKeys;
  }
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    sample.distance = std::max(sample.distance, std::abs(cdf(values[i]) - i / count));
    for (int k = 1; k <= 4; ++k) sample.moment[k] += std::pow(values[i], k) / count;
  }
  return sample;
}

// The bounds are about four standard errors.
TEST(Initializers, NormalValuesAreNormal) {
  const Sample sample =
      SampleInitialValues<true>({}, [](double x) { return std::erfc(-x / std::sqrt(2)) / 2; });
  EXPECT_LT(sample.distance, 0.003);
  EXPECT_NEAR(sample.moment[1], 0, 0.007);
  EXPECT_NEAR(sample.moment[2], 1, 0.009);
  EXPECT_NEAR(sample.moment[3], 0, 0.025);
  EXPECT_NEAR(sample.moment[4], 3, 0.065);
  EXPECT_NEAR(sample.neighbour_product, 0, 0.013);
}

TEST(Initializers, NormalValuesAreFiniteAtTheExtremes) {
  for (const uint32_t radius : {0U, UINT32_MAX}) {
    float x = 0;
    float y = 0;
    NormalPair(radius, UINT32_MAX, x, y);
    EXPECT_NEAR(std::hypot(x, y), radius == 0 ? std::sqrt(64 * std::log(2)) : 0, 1e-4);
  }
}

TEST(Initializers, UniformValuesAreUniform) {
  const Sample sample = SampleInitialValues<false>({.normal = false, .offset = -1, .scale = 2},
                                                   [](double x) { return (x + 1) / 2; });
  EXPECT_LT(sample.distance, 0.003);
  EXPECT_NEAR(sample.neighbour_product, 0, 0.005);
}

// Takes 20 steps with the reference, and with `textbook`, which gets the row's gradient and returns
// what to subtract from one column.
template <class Textbook>
void ExpectTextbookSteps(const Optimizer& optimizer, Textbook textbook) {
  const std::unique_ptr<Device> device = NewReferenceDevice();
  Rig rig(*device);
  const TableView table = rig.RandomTable({.slots = 1, .dim = 3}, optimizer);
  const std::vector<float> initial = rig.Rows(table);
  std::vector<double> row(initial.begin(), initial.end());
  for (uint64_t step = 1; step <= 20; ++step) {
    const GradientPart part = rig.RandomGradients(table, rig.BagsOf({0}));
    rig.Update({rig.UpdateOf(table, {part}, optimizer, {step, 0.25F, 2})});
    std::vector<double> gradient(3);
    for (int c = 0; c < 3; ++c) gradient[c] = part.gradients[c] / 2 + 0.25 * row[c];
    for (int c = 0; c < 3; ++c) row[c] -= textbook(gradient, c);
    for (int c = 0; c < 3; ++c) EXPECT_NEAR(rig.Rows(table)[c], row[c], 2e-6) << "step " << step;
  }
}

TEST(Optimizers, SgdIsTheTextbooks) {
  ExpectTextbookSteps(Sgd{0.1F}, [](const std::vector<double>& g, int c) { return 0.1 * g[c]; });
}

TEST(Optimizers, AdagradIsTheTextbooks) {
  double sum[3] = {};
  ExpectTextbookSteps(Adagrad{0.1F, 0.01F}, [&](const std::vector<double>& g, int c) {
    sum[c] += g[c] * g[c];
    return 0.1 * g[c] / (std::sqrt(sum[c]) + 0.01);
  });
}

TEST(Optimizers, RowwiseAdagradIsTheTextbooks) {
  double sum[3] = {};
  ExpectTextbookSteps(RowwiseAdagrad{0.1F, 0.01F}, [&](const std::vector<double>& g, int c) {
    sum[c] += (g[0] * g[0] + g[1] * g[1] + g[2] * g[2]) / 3;
    return 0.1 * g[c] / (std::sqrt(sum[c]) + 0.01);
  });
}

TEST(Optimizers, AdamIsTheTextbooks) {
  double mean[3] = {};
  double square[3] = {};
  ExpectTextbookSteps(Adam{0.01F, 0.01F, 0.1F, 0.001F}, [&](const std::vector<double>& g, int c) {
    mean[c] = 0.9 * mean[c] + 0.1 * g[c];
    square[c] = 0.999 * square[c] + 0.001 * g[c] * g[c];
    return 0.01 * mean[c] / (std::sqrt(square[c]) + 0.01);
  });
}

TEST(WeightTrees, DrawWhatALinearSearchDoes) {
  const std::unique_ptr<Device> device = NewReferenceDevice();
  Rig rig(*device);
  for (const uint32_t part_size : {5, 16, 129, 9000}) {
    for (const uint32_t parts : {1, 10}) {
      // Small integers have exact sums in any order.
      std::vector<float> weights(size_t{parts} * part_size);
      std::vector<double> totals;
      for (float& weight : weights) {
        weight = totals.empty() ? 1 : rig.Below(3);
        totals.push_back(weight + (totals.empty() ? 0 : totals.back()));
      }
      const WeightTree tree = rig.TreeOf(weights, parts);
      for (uint64_t i = 0; i < 1024; ++i) {
        const auto found = std::ranges::upper_bound(totals, totals.back() * i / 1024);
        ASSERT_EQ(DrawWith(tree, i << 54), found - totals.begin());
      }
    }
  }
}

TEST(WeightTrees, ATargetPastTheEndChoosesTheLastPositiveWeight) {
  const double totals[] = {0, 1, 3, 3};
  for (double target : {3.0, 4.0}) EXPECT_EQ(Choose(totals, 4, target), 2);
}

TEST(WeightTrees, UniformPositionsAreExact) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const uint32_t size = i % 2 == 0 ? kNone : random() % 1000 + 1;
    const uint64_t bits = i < 2 ? UINT64_MAX : random();
    ASSERT_EQ(UniformPosition(size, bits), static_cast<uint32_t>(__uint128_t{bits} * size >> 64));
  }
}

}  // namespace
}  // namespace embedserve::kernels
