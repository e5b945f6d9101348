#include <semaphore.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/batching/engine.h"
#include "server/memory_plan.h"
#include "server/restart.h"
#include "server/rpc/access.h"
#include "server/rpc/process.h"
#include "server/rpc/server.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "HOST:PORT to serve on. Callers need a token unless it is a loopback address.");
ABSL_FLAG(std::string, data_dir, "embedserve-data", "Where the server keeps its files.");
ABSL_FLAG(embedserve::server::Durability, durability, embedserve::server::Durability::kFsync,
          "When a write is acknowledged: fsync, once it is on disk; process, once the system has "
          "it; snapshot, at once.");
ABSL_FLAG(int64_t, checkpoint_mib, 1024,
          "The tables are saved, and the log cut, when it is larger than this and than they are.");
ABSL_FLAG(absl::Duration, checkpoint_interval, absl::Minutes(5),
          "With --durability=snapshot, how often tables that have changed are saved.");
ABSL_FLAG(std::string, devices, "auto",
          "auto, or one entry for each shard, such as cuda:0,cuda:1 or cpu,cpu,cpu.");
ABSL_FLAG(bool, insecure, false, "Serve without a token on an address that is not loopback.");
ABSL_FLAG(int, threads, 0, "Threads for the CPU kernels. 0 is one for each usable core.");
ABSL_FLAG(absl::Duration, batch_wait, absl::ZeroDuration(),
          "How long a read waits for others to share its batch, such as 200us.");
ABSL_FLAG(int64_t, host_mib, 0,
          "Host memory for tables. 0 is what is available at start-up, less a share for requests.");
ABSL_FLAG(int64_t, gpu_mib, 0,
          "Memory for tables on each GPU; other rows are kept in the host's. 0 is what is free at "
          "start-up, less a share for requests.");
ABSL_FLAG(int64_t, queue_mib, 2048, "Memory for queued reads, and as much again for writes.");
ABSL_FLAG(int64_t, shared_mib, -1,
          "Memory to share with clients on this machine, for large calls. 0 turns that off, and -1 "
          "is 1024, or less if memory is short.");
ABSL_FLAG(absl::Duration, grace, absl::Seconds(8),
          "How long calls in flight may take to finish after SIGTERM.");

namespace embedserve::server {
namespace {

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

absl::StatusOr<std::string> ChooseToken(bool loopback, const Path& data_dir) {
  const char* given = std::getenv("EMBEDSERVE_TOKEN");
  std::string token(absl::StripAsciiWhitespace(given == nullptr ? "" : given));
  if (!token.empty() || loopback) return token;
  if (absl::GetFlag(FLAGS_insecure)) {
    spdlog::warn("--insecure: whoever can reach the port can read and change every table");
    return token;
  }
  const Path file = data_dir / "token";
  spdlog::info("callers need the token in {}", file.string());
  return LoadOrMakeToken(file);
}

// The flag in bytes, or `otherwise` if it is 0.
absl::StatusOr<int64_t> Bytes(const absl::Flag<int64_t>& flag, int64_t otherwise = 0) {
  const int64_t mib = absl::GetFlag(flag);
  if (mib >= 0 && mib <= 1 << 30) return mib == 0 ? otherwise : mib << 20;
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " must be 0 to 2^30");
}

absl::StatusOr<Shards> OpenShards(int cores, const MemoryPlan& memory) {
  ShardOptions options{.request_bytes = memory.working(), .fall_back = !RestartCause().empty()};
  ASSIGN_OR_RETURN(options.host_bytes, Bytes(FLAGS_host_mib, memory.tables));
  ASSIGN_OR_RETURN(const int64_t gpu_bytes, Bytes(FLAGS_gpu_mib));
  if (gpu_bytes > 0) options.gpu_bytes = gpu_bytes;
  absl::StatusOr<Shards> shards = Shards::Open(absl::GetFlag(FLAGS_devices), cores, options);
  RETURN_IF_ERROR(Prefixed(shards.status(), "--devices: "));
  for (int shard = 0; shard < shards->size(); ++shard) {
    const kernels::Device& device = shards->device(shards->DeviceOf(shard));
    spdlog::info("shard {}: {} ({})", shard, device.name(), device.description());
  }
  spdlog::info("tables may take {} MiB of host memory", options.host_bytes >> 20);
  return shards;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(Shards shards, int cores,
                                                     const Path& data_dir) {
  ASSIGN_OR_RETURN(const int64_t queue_bytes, Bytes(FLAGS_queue_mib));
  ASSIGN_OR_RETURN(const int64_t checkpoint_bytes, Bytes(FLAGS_checkpoint_mib));
  if (queue_bytes == 0) return Invalid("--queue_mib must be at least 1");
  const BatcherOptions reads{.lanes = std::clamp(cores / 2, 2, 8),
                             .max_queue_bytes = queue_bytes,
                             .wait = absl::GetFlag(FLAGS_batch_wait)};
  const StoreOptions storage{.folder = data_dir,
                             .durability = absl::GetFlag(FLAGS_durability),
                             .checkpoint_bytes = checkpoint_bytes,
                             .checkpoint_interval = absl::GetFlag(FLAGS_checkpoint_interval)};
  ASSIGN_OR_RETURN(auto engine, Engine::Open(std::move(shards), reads, storage));
  engine->gpu_failure = RestartCause();
  return Standalone(std::move(engine));
}

absl::Status Serve(std::span<char* const> arguments) {
  const int threads = absl::GetFlag(FLAGS_threads);
  if (threads < 0 || threads > 4096) return Invalid("--threads must be 0 to 4096");
  const int64_t shared_mib = absl::GetFlag(FLAGS_shared_mib);
  if (shared_mib < -1 || shared_mib > 1 << 30) return Invalid("--shared_mib must be -1 to 2^30");
  const int cores = threads > 0 ? threads : kernels::cpu::UsableCores();
  const std::string listen = absl::GetFlag(FLAGS_listen);
  const absl::StatusOr<bool> loopback = IsLoopback(listen);
  RETURN_IF_ERROR(Prefixed(loopback.status(), "--listen: "));
  if (absl::GetFlag(FLAGS_data_dir).empty()) return Invalid("--data_dir is empty");
  const Path data_dir = std::filesystem::absolute(absl::GetFlag(FLAGS_data_dir));

  const MemoryPlan memory(kernels::cpu::AvailableMemory());
  TuneProcess(memory.idle());
  ASSIGN_OR_RETURN(Shards shards, OpenShards(cores, memory));
  const std::string devices = shards.List();
  auto opened = OpenBackend(std::move(shards), cores, data_dir);
  if (absl::IsUnavailable(opened.status()))
    return Restart(opened.status(), arguments, listen, devices);
  ASSIGN_OR_RETURN(const auto backend, std::move(opened));
  ServerOptions options{.listen = listen,
                        .threads = std::clamp(cores / 2, 1, 8),
                        .reads_wait = absl::GetFlag(FLAGS_batch_wait) > absl::ZeroDuration(),
                        .grace = absl::GetFlag(FLAGS_grace),
                        .shared_bytes = shared_mib < 0 ? memory.shared() : shared_mib << 20,
                        .receiving_bytes = memory.receiving()};
  ASSIGN_OR_RETURN(options.token, ChooseToken(*loopback, data_dir));
  serving = true;
  ASSIGN_OR_RETURN(auto server, Server::Start(*backend, options));
  const std::string address = absl::StrCat(listen.substr(0, listen.rfind(':') + 1), server->port());
  RETURN_IF_ERROR(backend->Begin(address));
  spdlog::info("version {} listening on {}", EMBEDSERVE_VERSION, address);

  for (bool healthy = true;;) {
    const timespec tick = absl::ToTimespec(absl::Now() + absl::Milliseconds(100));
    if (sem_timedwait(&stop_requested, &tick) == 0) break;
    if (const absl::Status health = backend->Health(); !health.ok()) {
      return Restart(health, arguments, address, devices);
    }
    if (healthy != backend->serving()) server->SetServing(healthy = !healthy);
  }
  spdlog::info("draining");
  backend->Drain(absl::Now() + options.grace);
  server.reset();
  return backend->Close();
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) {
  embedserve::server::RestartCause();
  embedserve::server::HandleSignals();

  absl::SetProgramUsageMessage(
      "serves embedding tables over gRPC. EMBEDSERVE_TOKEN sets the token that callers need.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::EndsWith(file, "main.cc");
  };
  usage.version_string = [] { return "embedserve " EMBEDSERVE_VERSION "\n"; };
  absl::SetFlagsUsageConfig(usage);
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  spdlog::set_default_logger(spdlog::stderr_color_mt("embedserve"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");

  const absl::Status status =
      arguments.size() > 1
          ? embedserve::Invalid("unexpected argument \"", arguments[1], "\"; see --help")
          : embedserve::server::Serve({argv, argv + argc});
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
