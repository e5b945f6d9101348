#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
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
#include "server/storage/data_dir.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "HOST:PORT to serve on. Callers need a token unless it is a loopback address.");
ABSL_FLAG(std::string, data_dir, "embedserve-data", "Where the server keeps its files.");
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

absl::StatusOr<std::string> ChooseToken(const std::string& listen,
                                        const std::filesystem::path& data_dir) {
  const absl::StatusOr<bool> loopback = IsLoopback(listen);
  RETURN_IF_ERROR(Prefixed(loopback.status(), "--listen: "));
  const char* given = std::getenv("EMBEDSERVE_TOKEN");
  const std::string token(absl::StripAsciiWhitespace(given == nullptr ? "" : given));
  if (!token.empty() || *loopback) return token;
  if (absl::GetFlag(FLAGS_insecure)) {
    spdlog::warn("--insecure: whoever can reach {} can read and change every table", listen);
    return token;
  }
  const std::filesystem::path file = std::filesystem::absolute(data_dir / "token");
  spdlog::info("callers need the token in {}", file.string());
  return LoadOrMakeToken(file);
}

absl::Status Serve(const sigset_t& stop_signals) {
  const int threads = absl::GetFlag(FLAGS_threads);
  const int64_t queue_mib = absl::GetFlag(FLAGS_queue_mib);
  if (threads < 0 || threads > 4096) return Invalid("--threads must be 0 to 4096");
  if (queue_mib < 1 || queue_mib > 1 << 30) return Invalid("--queue_mib must be 1 to 2^30");
  const int cores = threads > 0 ? threads : kernels::cpu::UsableCores();
  const std::string listen = absl::GetFlag(FLAGS_listen);
  const std::filesystem::path data_dir = absl::GetFlag(FLAGS_data_dir);

  ASSIGN_OR_RETURN(const auto lock, DataDir::Lock(data_dir));
  ASSIGN_OR_RETURN(const std::string token, ChooseToken(listen, data_dir));
  absl::StatusOr<Shards> shards = Shards::Open(absl::GetFlag(FLAGS_devices), cores);
  RETURN_IF_ERROR(Prefixed(shards.status(), "--devices: "));
  for (int shard = 0; shard < shards->size(); ++shard) {
    const kernels::Device& device = shards->device(shards->DeviceOf(shard));
    spdlog::info("shard {}: {} ({})", shard, device.name(), device.description());
  }
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Open(*std::move(shards), {.lanes = std::clamp(cores / 2, 2, 8),
                                                     .max_queue_bytes = queue_mib << 20,
                                                     .wait = absl::GetFlag(FLAGS_batch_wait)}));
  ASSIGN_OR_RETURN(const auto server,
                   Server::Start(*engine, {.listen = listen,
                                           .token = token,
                                           .threads = std::clamp(cores / 2, 1, 8),
                                           .grace = absl::GetFlag(FLAGS_grace)}));
  spdlog::info("version {} listening on {}:{}", EMBEDSERVE_VERSION,
               listen.substr(0, listen.rfind(':')), server->port());

  const timespec tick{.tv_sec = 5};
  while (sigtimedwait(&stop_signals, nullptr, &tick) < 0)
    engine->staging().DropExpired(absl::Now());
  spdlog::info("draining");
  return absl::OkStatus();
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) {
  // Blocked before any thread starts, so that only sigtimedwait sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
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
          : embedserve::server::Serve(stop_signals);
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
