// Each call, and the layouts of its inputs.
#include <cmath>
#include <cstring>

#include "tests/client/fixture.h"

namespace embedserve::testing {
namespace {

using Calls = ServerTest;
using Layouts = ServerTest;

TEST_F(Calls, ManageTables) {
  EXPECT_EQ(Ok(client_.GetTable("t")).definition().dim(), 2);
  EXPECT_TRUE(Fails(client_.CreateTable(Definition("t", 5, 2)), absl::StatusCode::kAlreadyExists));
  EXPECT_EQ(Ok(client_.ListTables()).size(), 1);
  EXPECT_EQ(Ok(client_.GetStatus()).tables(), 1);
  Ok(client_.DropTable("t"));
  EXPECT_TRUE(Ok(client_.ListTables()).empty());
  EXPECT_TRUE(Fails(client_.Lookup({{{{"t"}}, Ints{0}}}), absl::StatusCode::kNotFound, "\"t\""));
}

TEST_F(Calls, LookUpRowsAndBags) {
  const LookupResult rows = Ok(client_.Lookup({{{{"t"}}, Ints{1, 0}}}));
  EXPECT_EQ(Copy<float>(rows.values), (Floats{3, 4, 1, 2}));
  EXPECT_EQ(rows.values.shape(), (Extents{2, 2}));
  EXPECT_FALSE(rows.lengths.present());

  const auto bags = Ok(client_.Lookup({{{{"t", v1::POOLING_MEAN}}, Iota(4), Ints{3, 0, 1}}}));
  EXPECT_EQ(Copy<float>(bags.values), (Floats{3, 4, 0, 0, 7, 8}));

  const Array half = Ok(client_.Lookup({{{{"t"}}, Ints{0}}, v1::DTYPE_FLOAT16})).values;
  EXPECT_EQ(half.dtype(), v1::DTYPE_FLOAT16);
  EXPECT_EQ(*static_cast<const uint32_t*>(half.data()), 0x4000'3c00);
}

TEST_F(Calls, EmptyDiffersFromAbsent) {
  EXPECT_EQ(Ok(client_.Lookup({{{{"t"}}, Ints{}}})).values.shape(), (Extents{0, 2}));
  EXPECT_EQ(
      Ok(client_.Lookup({{.features = {{"t"}}, .ids = Ints{1}, .select = Ints{}}})).values.size(),
      0);
  EXPECT_TRUE(Refused(client_.Lookup({{{{"t"}}, Ints{1}, Ints{}}}), "lengths add up to 0"));
}

TEST_F(Calls, WideIdsKeepTheirBits) {
  EXPECT_TRUE(Refused(client_.Lookup({{{{"t"}}, Ints{0, int64_t{1} << 32}}}), "4294967296"));
  EXPECT_TRUE(Refused(client_.Lookup({{{{"t"}}, Ints{int64_t{1} << 31}}}), " 2147483648"));
  EXPECT_TRUE(
      Refused(client_.Lookup({{{{"t"}}, std::vector{uint64_t{1} << 63}}}), "-9223372036854775808"));
  EXPECT_EQ(Copy<float>(Ok(client_.Lookup({{{{"t"}}, std::vector<uint64_t>{3}}})).values),
            (Floats{7, 8}));
}

TEST_F(Calls, PushAtOnceOrInAStep) {
  Ok(client_.Push({{{{"t", v1::POOLING_SUM}}, Ints{1, 2}, Ints{2}}, Floats{1, 1}}));
  const Floats pushed = {1, 2, 2, 3, 4, 5, 7, 8};
  EXPECT_EQ(RowsOf(client_, "t"), pushed);
  Ok(client_.Push({{{{"t"}}, Ints{0}}, Floats{1, 1}, 0.0}));
  EXPECT_EQ(RowsOf(client_, "t"), pushed);
  Ok(client_.Step({.pushes = {{{{{"t"}}, Ints{0}}, Floats{1, 1}}}, .learning_rate = 0.5}));
  EXPECT_EQ(RowsOf(client_, "t"), (Floats{0.5, 1.5, 2, 3, 4, 5, 7, 8}));
}

TEST_F(Calls, AStepOfOnePushKeepsItsRatesAndScale) {
  const Ints id = {0};
  const Floats gradient = {1, 0};
  float expected = 1;
  const auto expect_fall = [&](float fall, StepRequest step) {
    step.pushes = {{{{{"t"}}, id}, gradient}};
    Ok(client_.Step(step));
    EXPECT_EQ(RowsOf(client_, "t")[0], expected -= fall);
  };
  expect_fall(1, {});
  expect_fall(2, {.learning_rate = 8, .learning_rates = {{"t", 2}}});
  expect_fall(4, {.learning_rates = {{"other", 2}, {"t", 4}}});
  expect_fall(8, {.learning_rate = 8, .learning_rates = {{"other", 2}}});
  expect_fall(16, {.scale = 16});
  expect_fall(0, {.overflowed = true});
}

TEST_F(Calls, Sample) {
  Ok(client_.SetSamplingWeights({"t", Ints{1, 2}, Floats{1, 3}}));
  const SampleResult drawn = Ok(client_.Sample(
      {.table = "t", .count = 2, .exclude = Ints{1}, .include_rows = true, .given_ids = Ints{1}}));
  EXPECT_EQ(Copy<int64_t>(drawn.ids), (Ints{2, 2}));
  EXPECT_EQ(Copy<float>(drawn.rows), (Floats{5, 6, 5, 6}));
  EXPECT_FLOAT_EQ(Copy<float>(drawn.log_probs).at(1), std::log(0.75F));
  EXPECT_FLOAT_EQ(Copy<float>(drawn.given_log_probs).at(0), std::log(0.25F));

  const SampleRequest seeded = {.table = "t", .count = 50, .seed = 0};
  const std::vector<SampleResult> both = Ok(client_.BatchSample(
      {seeded, {.count = 1, .weights = Floats{1, 0, 0, 0, 1}, .lengths = Ints{2, 3}}}));
  EXPECT_EQ(Copy<int64_t>(both.at(0).ids), Copy<int64_t>(Ok(client_.Sample(seeded)).ids));
  EXPECT_EQ(Copy<int64_t>(both.at(1).ids), (Ints{0, 2}));
  EXPECT_TRUE(Refused(client_.Sample({.table = "t", .count = 3, .distinct = true}), "3"));
}

TEST_F(Calls, BatchUpsertIsAtomic) {
  const Ints id = {0};
  const Floats row = {9, 9};
  EXPECT_TRUE(Refused(client_.BatchUpsert({{"t", id, row}, {"t", Ints{4}, row}}), "requests[1]"));
  EXPECT_EQ(RowsOf(client_, "t"), kRowsOfT);
  Ok(client_.BatchUpsert({{"t", id, row}, {"t", Ints{3}, row}}));
  EXPECT_EQ(RowsOf(client_, "t"), (Floats{9, 9, 3, 4, 5, 6, 9, 9}));
}

TEST_F(Calls, ScanStopsAtTheConsumersError) {
  v1::Table table = Definition("big", 100'000, 16);
  table.mutable_optimizer()->mutable_rowwise_adagrad();
  Ok(client_.CreateTable(table));
  std::vector<ScanResult> parts;
  const auto keep_two = [&](ScanResult part) {
    parts.push_back(std::move(part));
    return parts.size() < 2 ? absl::OkStatus() : absl::DataLossError("disk full");
  };
  EXPECT_EQ(client_.Scan({{"t", "big"}, true, v1::DTYPE_FLOAT32, keep_two}),
            absl::DataLossError("disk full"));
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(Copy<int64_t>(parts[0].ids), Iota(4));
  EXPECT_EQ(parts[1].table, "big");
  EXPECT_EQ(parts[1].optimizer_state.size(), parts[1].ids.size());
  EXPECT_EQ(RowsOf(client_, "t"), kRowsOfT);
}

TEST_F(Layouts, ColumnsOfAMatrix) {
  const Floats matrix = Iota<float>(12);
  Ok(client_.Upsert({"t", Iota(3), {matrix.data(), {3, 2}, {16, 4}}}));
  const LookupResult found = Ok(client_.Lookup({{{{"t"}}, Iota(3), Ints{1, 2}, {}, Ints{1, 0}}}));
  EXPECT_EQ(Copy<float>(found.values), (Floats{4, 5, 8, 9, 0, 1}));
  EXPECT_EQ(Copy<int32_t>(found.lengths), (std::vector{2, 1}));
}

TEST_F(Layouts, Rows) {
  const Floats v = Iota<float>(16);
  const std::vector<double> wide = Iota<double>(8);
  std::vector<char> shifted(1 + 16 * sizeof(float));
  std::memcpy(&shifted[1], v.data(), 16 * sizeof(float));
  const std::vector<std::pair<ArrayView, Floats>> cases = {
      {{v.data(), {4, 2}, {4, 16}}, {0, 4, 1, 5, 2, 6, 3, 7}},
      {{v.data(), {4, 2}, {16, 8}}, {0, 2, 4, 6, 8, 10, 12, 14}},
      {{&v[7], {4, 2}, {-8, -4}}, {7, 6, 5, 4, 3, 2, 1, 0}},
      {{&v[6], {4, 2}, {-8, 4}}, {6, 7, 4, 5, 2, 3, 0, 1}},
      {{&v[1], {4, 2}, {0, 4}}, {1, 2, 1, 2, 1, 2, 1, 2}},
      {{&v[5], {4, 2}, {0, 0}}, Floats(8, 5)},
      {{v.data(), {2, 1, 2, 2}, {4, 999, 32, 8}}, {0, 2, 8, 10, 1, 3, 9, 11}},
      {{wide.data(), {4, 2}, {8, 32}}, {0, 4, 1, 5, 2, 6, 3, 7}},
      {{v1::DTYPE_FLOAT32, &shifted[1], {4, 2}}, Iota<float>(8)},
      {{v1::DTYPE_FLOAT32, &shifted[1], {8}, {8}}, {0, 2, 4, 6, 8, 10, 12, 14}}};
  // Chunks of three rows start in the midst of the views.
  for (const Client& client : {client_, Client(server_.address(), {.chunk_bytes = 48})}) {
    for (const auto& [view, expected] : cases) {
      Ok(client.Upsert({"t", Iota(4), view}));
      EXPECT_EQ(RowsOf(client, "t"), expected);
    }
  }
}

TEST_F(Layouts, IdsLengthsAndWeights) {
  std::vector<char> ids(1 + 4 * sizeof(int64_t));
  std::memcpy(&ids[1], Iota(4).data(), 4 * sizeof(int64_t));
  const int32_t two = 2;
  const std::vector<uint16_t> halves = {0x3c00, 0, 0x4000, 0, 0x3c00, 0, 0x4000};
  const Batch batch = {{{"t", v1::POOLING_SUM}},
                       {v1::DTYPE_INT64, &ids[25], {4}, {-8}},
                       {&two, {2}, {0}},
                       {v1::DTYPE_FLOAT16, halves.data(), {4}, {4}}};
  for (const Client& client : {client_, Client(server_.address(), {.piece_bytes = 1})}) {
    EXPECT_EQ(Copy<float>(Ok(client.Lookup({batch})).values), (Floats{17, 20, 5, 8}));
  }
}

TEST_F(Layouts, MultinomialOverAColumn) {
  const Floats matrix = {.1, .1, .8, .8, .1, .1};
  const Ints drawn = Copy<int64_t>(
      Ok(client_.Sample({.count = 10'000, .seed = 1, .weights = {matrix.data(), {3}, {8}}})).ids);
  EXPECT_NEAR(std::ranges::count(drawn, 1), 8000, 200);
  EXPECT_NEAR(std::ranges::count(drawn, 2), 1000, 200);
}

TEST_F(Layouts, ImpossibleViewsAreRefused) {
  const int64_t id = 0;
  const auto look_up = [&](ArrayView ids) { return client_.Lookup({{{{"t"}}, std::move(ids)}}); };
  EXPECT_TRUE(Refused(look_up({&id, {-1}}), "ids has the impossible shape [-1]"));
  EXPECT_TRUE(Refused(look_up({&id, {INT64_MAX, 4}, {0, 0}}), "impossible shape"));
  EXPECT_TRUE(Refused(look_up({&id, {1, 1}, {8}}), "2 dimensions but 1 strides"));
  EXPECT_TRUE(Refused(look_up({v1::DTYPE_INT64, nullptr, {1}}), "null"));
  EXPECT_TRUE(Refused(look_up({v1::DTYPE_UNSPECIFIED, &id, {1}}), "dtype"));
  EXPECT_TRUE(Fails(client_.Sample({.table = "t", .exclude = {&id, {int64_t{1} << 40}, {0}}}),
                    absl::StatusCode::kResourceExhausted, "exclude"));
}

}  // namespace
}  // namespace embedserve::testing
