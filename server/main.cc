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
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/batching/engine.h"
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
ABSL_FLAG(int64_t, queue_mib, 2048, "Memory for queued reads, and as much again for writes.");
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

absl::StatusOr<std::unique_ptr<Engine>> OpenEngine(int cores, const Path& data_dir) {
  const int64_t queue_mib = absl::GetFlag(FLAGS_queue_mib);
  const int64_t checkpoint_mib = absl::GetFlag(FLAGS_checkpoint_mib);
  if (queue_mib < 1 || queue_mib > 1 << 30) return Invalid("--queue_mib must be 1 to 2^30");
  if (checkpoint_mib < 0 || checkpoint_mib > 1 << 30) {
    return Invalid("--checkpoint_mib must be 0 to 2^30");
  }
  absl::StatusOr<Shards> shards = Shards::Open(absl::GetFlag(FLAGS_devices), cores);
  RETURN_IF_ERROR(Prefixed(shards.status(), "--devices: "));
  for (int shard = 0; shard < shards->size(); ++shard) {
    const kernels::Device& device = shards->device(shards->DeviceOf(shard));
    spdlog::info("shard {}: {} ({})", shard, device.name(), device.description());
  }
  return Engine::Open(*std::move(shards),
                      {.lanes = std::clamp(cores / 2, 2, 8),
                       .max_queue_bytes = queue_mib << 20,
                       .wait = absl::GetFlag(FLAGS_batch_wait)},
                      {.folder = data_dir,
                       .durability = absl::GetFlag(FLAGS_durability),
                       .checkpoint_bytes = checkpoint_mib << 20,
                       .checkpoint_interval = absl::GetFlag(FLAGS_checkpoint_interval)});
}

absl::Status Serve() {
  const int threads = absl::GetFlag(FLAGS_threads);
  if (threads < 0 || threads > 4096) return Invalid("--threads must be 0 to 4096");
  const int cores = threads > 0 ? threads : kernels::cpu::UsableCores();
  const std::string listen = absl::GetFlag(FLAGS_listen);
  const absl::StatusOr<bool> loopback = IsLoopback(listen);
  RETURN_IF_ERROR(Prefixed(loopback.status(), "--listen: "));
  if (absl::GetFlag(FLAGS_data_dir).empty()) return Invalid("--data_dir is empty");
  const Path data_dir = std::filesystem::absolute(absl::GetFlag(FLAGS_data_dir));

  ASSIGN_OR_RETURN(const auto engine, OpenEngine(cores, data_dir));
  ServerOptions options{.listen = listen,
                        .threads = std::clamp(cores / 2, 1, 8),
                        .grace = absl::GetFlag(FLAGS_grace)};
  ASSIGN_OR_RETURN(options.token, ChooseToken(*loopback, data_dir));
  serving = true;
  ASSIGN_OR_RETURN(auto server, Server::Start(*engine, options));
  spdlog::info("version {} listening on {}:{}", EMBEDSERVE_VERSION,
               listen.substr(0, listen.rfind(':')), server->port());

  for (bool healthy = true;;) {
    const timespec tick = absl::ToTimespec(absl::Now() + absl::Milliseconds(250));
    if (sem_timedwait(&stop_requested, &tick) == 0) break;
    if (healthy != engine->catalog().available().ok()) server->SetServing(healthy = !healthy);
  }
  spdlog::info("draining");
  engine->Drain(absl::Now() + options.grace);
  server.reset();
  return engine->Close();
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) {
  embedserve::server::HandleSignals();
  embedserve::server::TuneProcess();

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
          : embedserve::server::Serve();
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
