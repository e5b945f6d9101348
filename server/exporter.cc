#include "server/exporter.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/placement.h"
#include "server/metrics/metrics.h"
#include "server/restart.h"
#include "server/rpc/access.h"

namespace embedserve::server {
namespace {

using prometheus::Labels;

// Made anew for each scrape, so that a dropped table leaves no series behind. Amounts with the same
// name and labels add up.
class Sheet {
 public:
  void Gauge(const char* name, const char* help, const Labels& labels, auto amount) {
    Add(prometheus::BuildGauge().Name(name).Help(help), labels, amount);
  }
  void Counter(const char* name, const char* help, const Labels& labels, auto amount) {
    Add(prometheus::BuildCounter().Name(name).Help(help), labels, amount);
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  void Add(auto& family, const Labels& labels, auto amount) {
    family.Register(registry_).Add(labels).Increment(static_cast<double>(amount));
  }

  prometheus::Registry registry_;
};

void AddTable(Sheet& sheet, const v1::TableInfo& info, Labels labels) {
  labels["table"] = std::string(TableOfShare(info.definition().name()));
  sheet.Counter("embedserve_table_saturated_total", "Values clamped lest they overflow.", labels,
                info.saturated());
  if (!info.definition().has_rows()) {
    sheet.Gauge("embedserve_table_index_bytes", "Host memory that maps keys to rows.", labels,
                info.index_bytes());
    sheet.Counter("embedserve_table_evictions_total", "Keys dropped by evict and ttl_seconds.",
                  labels, info.evicted());
  }
  for (const v1::TableInfo::Shard& shard : info.shards()) {
    labels["device"] = shard.device();
    sheet.Gauge("embedserve_table_rows", "Rows.", labels, shard.rows());
    sheet.Gauge("embedserve_table_bytes", "Rows and optimizer state.", labels, shard.bytes());
    sheet.Gauge("embedserve_table_spilled_bytes", "What a GPU keeps of those in host memory.",
                labels, shard.spilled_bytes());
  }
}

void AddHoldings(Sheet& sheet, const std::vector<Holding>& holdings) {
  auto misses = metrics::Misses();
  for (const auto& [engine, cell, role, lag] : holdings) {
    Labels labels = {{"role", role.empty() ? "primary" : role}};
    if (cell >= 0) labels["cell"] = absl::StrCat(cell);
    v1::GetStatusResponse status;
    engine->store().Describe(status);
    sheet.Gauge("embedserve_replica_lag_seconds", "How old a copy's rows may be.", labels,
                absl::ToDoubleSeconds(lag));
    sheet.Gauge("embedserve_log_bytes", "What a restart would have to replay.", labels,
                status.log_bytes());
    sheet.Gauge("embedserve_log_failed", "1 if writes are refused until a restart.", labels,
                !status.write_failure().empty());
    for (const TableHandle& table : engine->catalog().List()) {
      AddTable(sheet, engine->catalog().Describe(*table), labels);
      if (!table->hashed()) continue;
      // They are counted for all of this server's shares together.
      const std::string& name = table->definition().name();
      sheet.Counter("embedserve_table_misses_total", "Keys that lookups did not find.",
                    {{"table", std::string(TableOfShare(name))}}, std::exchange(misses[name], 0));
    }
  }
}

void AddMemory(Sheet& sheet, const Shards& shards) {
  for (const auto& [name, budget] : {std::pair("tables", shards.host_budget().get()),
                                     std::pair("requests", shards.request_budget().get())}) {
    sheet.Gauge("embedserve_memory_used_bytes", "Taken from a budget of host memory.",
                {{"budget", name}}, budget->used());
    sheet.Gauge("embedserve_memory_limit_bytes", "The size of a budget of host memory.",
                {{"budget", name}}, budget->limit());
  }
  for (int index = 0; index < shards.device_count(); ++index) {
    const kernels::Device& device = shards.device(index);
    sheet.Gauge("embedserve_device_free_bytes", "What is left for tables on a device.",
                {{"device", device.name()}}, device.FreeBytes());
  }
}

class Scrape final : public prometheus::Collectable {
 public:
  explicit Scrape(const Backend& backend) : backend_(backend) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Sheet sheet;
    sheet.Gauge("embedserve_info", "Always 1.", {{"version", EMBEDSERVE_VERSION}}, 1);
    sheet.Gauge("embedserve_serving", "1 if the health service says SERVING.", {},
                backend_.serving());
    sheet.Gauge("embedserve_gpu_failed", "1 if the server has restarted for a failed GPU.", {},
                !RestartCause().empty());
    AddMemory(sheet, backend_.shards());
    AddHoldings(sheet, backend_.Holdings());
    std::vector<prometheus::MetricFamily> families = metrics::Collect();
    std::ranges::move(sheet.Collect(), std::back_inserter(families));
    return families;
  }

 private:
  const Backend& backend_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Exporter>> Exporter::Start(const Backend& backend,
                                                          const std::string& listen,
                                                          const std::string& password) {
  std::unique_ptr<Exporter> exporter(new Exporter);
  try {
    exporter->exposer_ = std::make_unique<prometheus::Exposer>(listen);
  } catch (const std::exception&) {
    if (!listen.starts_with('[')) return CannotListen(listen);
    return absl::UnavailableError(
        absl::StrCat(CannotListen(listen).message(), ", or the HTTP library lacks IPv6"));
  }
  if (!password.empty()) {
    exporter->exposer_->RegisterAuth(
        [password](const std::string& /*user*/, const std::string& given) {
          return SameSecret(given, password);
        },
        "embedserve");
  }
  exporter->scrape_ = std::make_shared<Scrape>(backend);
  exporter->exposer_->RegisterCollectable(exporter->scrape_);
  return exporter;
}

Exporter::~Exporter() = default;

int Exporter::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace embedserve::server
