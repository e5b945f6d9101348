// What the server counts as it works. All of it is thread-safe, and belongs to the process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace prometheus {
class Counter;
class Histogram;
struct MetricFamily;
}  // namespace prometheus

namespace embedserve::server::metrics {

// The requests of one kind.
class Method {
 public:
  // It lasts as long as the process.
  static Method& Named(const std::string& name);

  // The one that takes this request message, found at no cost.
  template <class Request>
  static Method& Of() {
    static Method& method =
        Named(std::string(absl::StripSuffix(Request::descriptor()->name(), "Request")));
    return method;
  }

  explicit Method(std::string name);

  void CountRequest(absl::Duration queue, absl::Duration kernel, absl::Duration total);
  void CountError(absl::StatusCode code) const;

 private:
  prometheus::Counter& Errors(absl::StatusCode code) const;

  const std::string name_;
  prometheus::Counter& requests_;
  absl::once_flag first_request_;  // Most methods are seldom used, and a histogram is many series.
  prometheus::Histogram* queue_ = nullptr;
  prometheus::Histogram* kernel_ = nullptr;
  prometheus::Histogram* total_ = nullptr;
};

enum class Queue : uint8_t { kReads, kWrites };

void CountBatch(Queue queue, size_t requests);
void CountLogSync(absl::Duration time);
void CountReaderCutOff();
// Keys that a lookup did not find.
void CountMisses(const std::string& table, int64_t keys);

// By table, whether or not it still exists.
absl::flat_hash_map<std::string, int64_t> Misses();
// All the rest.
std::vector<prometheus::MetricFamily> Collect();

}  // namespace embedserve::server::metrics
