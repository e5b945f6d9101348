#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace embedserve::server::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;

Histogram::BucketBoundaries Seconds() {
  return {1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
          0.025, 0.05,   0.1,  0.25, 0.5,    1,    2.5,  5,      10,   60};
}

Histogram::BucketBoundaries Sizes() { return {1, 2, 4, 8, 16, 32, 64, 128, 256, 512}; }

struct State {
  Family<Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Family<Counter>& requests = Counters("embedserve_requests_total", "Requests answered.");
  Family<Counter>& errors = Counters("embedserve_errors_total", "Requests that failed.");
  Family<Histogram>& queue =
      Histograms("embedserve_request_queue_seconds", "How long requests waited for their batch.");
  Family<Histogram>& kernel =
      Histograms("embedserve_request_kernel_seconds", "How long requests' batches ran.");
  Family<Histogram>& total =
      Histograms("embedserve_request_seconds", "From a request's arrival until its reply.");
  Family<Histogram>& batches = Histograms("embedserve_batch_requests", "Requests in a batch.");
  Histogram& read_batches = batches.Add({{"queue", "reads"}}, Sizes());
  Histogram& write_batches = batches.Add({{"queue", "writes"}}, Sizes());
  Histogram& log_syncs =
      Histograms("embedserve_log_sync_seconds", "How long the log took to reach the disk.")
          .Add({}, Seconds());
  Counter& cut_off =
      Counters("embedserve_readers_cut_off_total", "Calls ended for not reading their reply.")
          .Add({});

  absl::Mutex mutex;
  std::map<std::string, Method> methods ABSL_GUARDED_BY(mutex);
  absl::flat_hash_map<std::string, int64_t> misses ABSL_GUARDED_BY(mutex);
};

State& Shared() {
  static auto* const state = new State;  // Never destroyed, since threads may count until exit.
  return *state;
}

}  // namespace

Method& Method::Named(const std::string& name) {
  State& state = Shared();
  const absl::MutexLock lock(&state.mutex);
  return state.methods.try_emplace(name, name).first->second;
}

Method::Method(std::string name)
    : name_(std::move(name)), requests_(Shared().requests.Add({{"method", name_}})) {
  // Prometheus misses the first rise of a series that has not been at zero, and these raise alerts.
  using enum absl::StatusCode;
  for (const absl::StatusCode code : {kInternal, kDataLoss, kResourceExhausted}) Errors(code);
}

Counter& Method::Errors(absl::StatusCode code) const {
  return Shared().errors.Add({{"method", name_}, {"code", absl::StatusCodeToString(code)}});
}

void Method::CountRequest(absl::Duration queue, absl::Duration kernel, absl::Duration total) {
  absl::call_once(first_request_, [this] {
    queue_ = &Shared().queue.Add({{"method", name_}}, Seconds());
    kernel_ = &Shared().kernel.Add({{"method", name_}}, Seconds());
    total_ = &Shared().total.Add({{"method", name_}}, Seconds());
  });
  requests_.Increment();
  queue_->Observe(absl::ToDoubleSeconds(queue));
  kernel_->Observe(absl::ToDoubleSeconds(kernel));
  total_->Observe(absl::ToDoubleSeconds(total));
}

void Method::CountError(absl::StatusCode code) const { Errors(code).Increment(); }

void CountBatch(Queue queue, size_t requests) {
  Histogram& sizes = queue == Queue::kReads ? Shared().read_batches : Shared().write_batches;
  sizes.Observe(static_cast<double>(requests));
}

void CountLogSync(absl::Duration time) { Shared().log_syncs.Observe(absl::ToDoubleSeconds(time)); }

void CountReaderCutOff() { Shared().cut_off.Increment(); }

void CountMisses(const std::string& table, int64_t keys) {
  constexpr size_t kMostNames = 1 << 17;  // Dropped tables add up. A counter may start again.
  State& state = Shared();
  const absl::MutexLock lock(&state.mutex);
  if (state.misses.size() > kMostNames) state.misses.clear();
  state.misses[table] += keys;
}

absl::flat_hash_map<std::string, int64_t> Misses() {
  State& state = Shared();
  const absl::MutexLock lock(&state.mutex);
  return state.misses;
}

std::vector<prometheus::MetricFamily> Collect() { return Shared().registry.Collect(); }

}  // namespace embedserve::server::metrics
