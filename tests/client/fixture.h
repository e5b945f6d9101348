// A real server for each test, and shorthands for what the tests expect of it.
#pragma once

#include <embedserve/client.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/server_process.h"

namespace embedserve::testing {

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// These end the test if the call failed.
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <class T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

template <class Result>
::testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                                 const std::string& text = "") {
  const absl::Status status = StatusOf(result);
  const bool expected = status.code() == code && status.message().find(text) != std::string::npos;
  return ::testing::AssertionResult(expected) << status.ToString();
}

template <class Result>
::testing::AssertionResult Refused(const Result& result, const std::string& text) {
  return Fails(result, absl::StatusCode::kInvalidArgument, text);
}

template <class T>
std::vector<T> Copy(const Array& array) {
  return {array.As<T>().begin(), array.As<T>().end()};
}

template <class T = int64_t>
std::vector<T> Iota(int64_t size) {
  std::vector<T> values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

inline Floats RandomFloats(int64_t size) {
  std::minstd_rand random(size);
  Floats values(size);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// Random rows that do not depend on the name, and SGD at rate 1.
inline v1::Table Definition(const std::string& name, int64_t rows, int dim) {
  v1::Table table;
  table.set_name(name);
  table.set_rows(rows);
  table.set_dim(dim);
  table.set_seed(dim);
  table.mutable_optimizer()->mutable_sgd();
  table.mutable_optimizer()->set_learning_rate(1);
  return table;
}

inline const Floats kRowsOfT = {1, 2, 3, 4, 5, 6, 7, 8};

inline void CreateT(const Client& client) {
  Ok(client.CreateTable(Definition("t", 4, 2)));
  Ok(client.Upsert({"t", Iota(4), kRowsOfT}));
}

inline Floats RowsOf(const Client& client, const std::string& table) {
  Floats rows;
  Ok(client.Scan({.tables = {table}, .consume = [&](const ScanResult& part) {
                    rows.insert(rows.end(), part.rows.As<float>().begin(),
                                part.rows.As<float>().end());
                    return absl::OkStatus();
                  }}));
  return rows;
}

// Starts with the table "t".
class ServerTest : public ::testing::Test {
 protected:
  ServerTest() { CreateT(client_); }

  ServerProcess server_;
  const Client client_{server_.address()};
};

}  // namespace embedserve::testing
