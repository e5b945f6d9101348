#include <semaphore.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "proto/status.h"
#include "server/batching/chores.h"
#include "server/cluster/cluster.h"
#include "server/config.h"
#include "server/exporter.h"
#include "server/flags.h"
#include "server/logging.h"
#include "server/process.h"
#include "server/restart.h"
#include "server/rpc/server.h"
#include "server/security.h"

namespace embedserve::server {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

std::atomic<bool> serving = false;
sem_t stop_requested;

// Recovery can be cut short at any point, and the next start does it again.
void OnStopSignal(int /*signal*/) {
  if (!serving) _exit(EXIT_SUCCESS);
  sem_post(&stop_requested);
}

void HandleSignals() {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGINT, OnStopSignal);
  std::signal(SIGTERM, OnStopSignal);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGIO, SIG_IGN);    // From the brief lease on a file that is being removed.
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead.
}

bool StopComesWithin(absl::Duration time) {
  const timespec end = absl::ToTimespec(absl::Now() + time);
  return sem_timedwait(&stop_requested, &end) == 0;
}

absl::StatusOr<Shards> OpenShards(const Settings& settings) {
  absl::StatusOr<Shards> shards = Shards::Open(settings.devices, settings.cores, settings.shards);
  RETURN_IF_ERROR(Prefixed(shards.status(), "--devices: "));
  for (int shard = 0; shard < shards->size(); ++shard) {
    const kernels::Device& device = shards->device(shards->DeviceOf(shard));
    spdlog::info("shard {}: {} ({})", shard, device.name(), device.description());
  }
  spdlog::info("tables may take {} MiB of host memory", settings.shards.host_bytes >> 20);
  return shards;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(Shards shards, const Settings& settings,
                                                     const Security& security) {
  Engine::gpu_failure = RestartCause();
  if (WantsCluster()) {
    if (security.lacks_admin) {
      return Invalid(
          "the servers of a cluster call each other with one admin token: set EMBEDSERVE_TOKEN to "
          "the same on all");
    }
    return JoinCluster(std::move(shards), settings.reads, settings.storage, security.peers);
  }
  RETURN_IF_ERROR(CheckNotClusterData(settings.storage.folder));
  ASSIGN_OR_RETURN(auto engine, Engine::Open(std::move(shards), settings.reads, settings.storage));
  return Standalone(std::move(engine));
}

// What a cluster cannot create yet stays in `tables`.
absl::Status CreateTables(Backend& backend, std::deque<DeclaredTable>& tables) {
  for (; !tables.empty(); tables.pop_front()) {
    const absl::Status status = backend.CreateTable(tables.front().definition);
    if (absl::IsUnavailable(status)) break;
    RETURN_IF_ERROR(Prefixed(status, tables.front().place, ": "));
  }
  return absl::OkStatus();
}

std::string WithPort(const std::string& address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

// Null if no metrics are wanted.
absl::StatusOr<std::unique_ptr<Exporter>> Export(const Backend& backend, const Security& security) {
  if (security.metrics_listen.empty()) return nullptr;
  auto exporter = Exporter::Start(backend, security.metrics_listen, security.metrics_password);
  RETURN_IF_ERROR(Prefixed(exporter.status(), "--metrics_listen: "));
  spdlog::info("metrics at http://{}/metrics",
               WithPort(security.metrics_listen, (*exporter)->port()));
  return exporter;
}

absl::Status Serve(std::span<char* const> arguments, std::deque<DeclaredTable> tables) {
  ASSIGN_OR_RETURN(Settings settings, ReadSettings());
  ServerOptions& options = settings.server;
  ASSIGN_OR_RETURN(const Security security, ReadSecurity(options.listen));
  TuneProcess(settings.cores, settings.idle_bytes);

  ASSIGN_OR_RETURN(Shards shards, OpenShards(settings));
  const std::string devices = shards.List();
  auto opened = OpenBackend(std::move(shards), settings, security);
  if (absl::IsUnavailable(opened.status())) {
    return Restart(opened.status(), arguments, options.listen, devices);
  }
  ASSIGN_OR_RETURN(const auto backend, std::move(opened));
  if (!WantsCluster()) RETURN_IF_ERROR(CreateTables(*backend, tables));

  options.tls = security.tls;
  options.tokens = security.tokens;
  if (security.lacks_admin)
    RETURN_IF_ERROR(AddStoredToken(settings.storage.folder, options.tokens));
  serving = true;
  ASSIGN_OR_RETURN(auto exporter, Export(*backend, security));
  ASSIGN_OR_RETURN(auto server, Server::Start(*backend, options));
  const std::string address = WithPort(options.listen, server->port());
  RETURN_IF_ERROR(backend->Begin(address));
  spdlog::info("version {} listening on {}", EMBEDSERVE_VERSION, address);

  // A cluster may take long to create them, and must be watched meanwhile.
  absl::Status status;
  std::jthread creating([&](const std::stop_token& stop) {
    for (; !tables.empty() && !stop.stop_requested(); absl::SleepFor(kTick)) {
      const absl::Status created = CreateTables(*backend, tables);
      if (created.ok() || stop.stop_requested()) continue;
      status = created;
      sem_post(&stop_requested);
      return;
    }
  });
  const Chores trimming(absl::Seconds(10), ReturnFreedMemory);
  while (!StopComesWithin(kTick)) {
    if (const absl::Status health = backend->Health(); !health.ok()) {
      return Restart(health, arguments, address, devices);
    }
    server->UpdateHealth();
  }
  spdlog::info("draining");
  creating.request_stop();
  backend->Drain(absl::Now() + options.grace);
  creating.join();
  server.reset();
  exporter.reset();
  status.Update(backend->Close());
  return status;
}

int Main(std::span<char*> arguments) {
  RestartCause();
  HandleSignals();
  Config config;
  absl::Status status = config.Load(arguments);
  status.Update(StartLogging());
  if (status.ok()) status = Serve(arguments, {config.tables().begin(), config.tables().end()});
  if (!status.ok()) spdlog::error("{}", config.Explain(status));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) { return embedserve::server::Main({argv, argv + argc}); }
