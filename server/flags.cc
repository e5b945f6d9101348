#include "server/flags.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/memory_plan.h"
#include "server/restart.h"
#include "server/rpc/access.h"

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
ABSL_FLAG(int, threads, 0, "Threads for the CPU kernels. 0 is one for each usable core.");
ABSL_FLAG(absl::Duration, batch_wait, absl::ZeroDuration(),
          "How long a read waits for others to share its batch, such as 200us.");
ABSL_FLAG(int64_t, memory_mib, 0,
          "Host memory to share out between tables and requests. 0 is what is available at "
          "start-up, within any container's limit.");
ABSL_FLAG(int64_t, host_mib, 0,
          "Host memory for tables. 0 is --memory_mib, less a share for requests.");
ABSL_FLAG(int64_t, gpu_mib, 0,
          "Memory for tables on each GPU; other rows are kept in the host's. 0 is what is free at "
          "start-up, less a share for requests.");
ABSL_FLAG(int64_t, queue_mib, 2048, "Memory for queued reads, and as much again for writes.");
ABSL_FLAG(int64_t, shared_mib, -1,
          "Memory to share with clients on this machine, for large calls. 0 turns that off, and -1 "
          "is 1024, or less if memory is short.");
ABSL_FLAG(absl::Duration, reply_timeout, absl::Minutes(5),
          "How long a caller may leave a reply unread before its call is cancelled.");
ABSL_FLAG(absl::Duration, grace, absl::Seconds(8),
          "How long calls in flight may take to finish after SIGTERM.");

namespace embedserve::server {
namespace {

// The flag in bytes, or `otherwise` if it is 0.
absl::StatusOr<int64_t> Bytes(const absl::Flag<int64_t>& flag, int64_t otherwise = 0) {
  const int64_t mib = absl::GetFlag(flag);
  if (mib >= 0 && mib <= 1 << 30) return mib == 0 ? otherwise : mib << 20;
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " must be 0 to 2^30");
}

absl::Status CheckTimes() {
  for (const auto& [flag, least] : {std::pair(&FLAGS_batch_wait, absl::ZeroDuration()),
                                    std::pair(&FLAGS_grace, absl::ZeroDuration()),
                                    std::pair(&FLAGS_checkpoint_interval, absl::Milliseconds(1)),
                                    std::pair(&FLAGS_reply_timeout, absl::Milliseconds(1))}) {
    if (absl::GetFlag(*flag) >= least) continue;
    return Invalid("--", absl::GetFlagReflectionHandle(*flag).Name(), " must be at least ",
                   absl::FormatDuration(least));
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardOptions> ReadShards(const MemoryPlan& memory) {
  ShardOptions options{.request_bytes = memory.working(), .fall_back = !RestartCause().empty()};
  ASSIGN_OR_RETURN(options.host_bytes, Bytes(FLAGS_host_mib, memory.tables));
  ASSIGN_OR_RETURN(const int64_t gpu_bytes, Bytes(FLAGS_gpu_mib));
  if (gpu_bytes > 0) options.gpu_bytes = gpu_bytes;
  return options;
}

absl::StatusOr<BatcherOptions> ReadQueue(int cores) {
  ASSIGN_OR_RETURN(const int64_t queue_bytes, Bytes(FLAGS_queue_mib));
  if (queue_bytes == 0) return Invalid("--queue_mib must be at least 1");
  return BatcherOptions{.lanes = std::clamp(cores / 2, 2, 8),
                        .max_queue_bytes = queue_bytes,
                        .wait = absl::GetFlag(FLAGS_batch_wait)};
}

absl::StatusOr<StoreOptions> ReadStorage() {
  if (absl::GetFlag(FLAGS_data_dir).empty()) return Invalid("--data_dir is empty");
  if (absl::GetFlag(FLAGS_data_dir).starts_with('~')) {
    return Invalid("--data_dir starts with a ~ that nothing has expanded; give the whole path");
  }
  ASSIGN_OR_RETURN(const int64_t checkpoint_bytes, Bytes(FLAGS_checkpoint_mib));
  return StoreOptions{.folder = std::filesystem::absolute(absl::GetFlag(FLAGS_data_dir)),
                      .durability = absl::GetFlag(FLAGS_durability),
                      .checkpoint_bytes = checkpoint_bytes,
                      .checkpoint_interval = absl::GetFlag(FLAGS_checkpoint_interval)};
}

absl::StatusOr<ServerOptions> ReadServer(int cores, const MemoryPlan& memory) {
  RETURN_IF_ERROR(Prefixed(IsLoopback(absl::GetFlag(FLAGS_listen)).status(), "--listen: "));
  const int64_t shared_mib = absl::GetFlag(FLAGS_shared_mib);
  if (shared_mib < -1 || shared_mib > 1 << 30) return Invalid("--shared_mib must be -1 to 2^30");
  return ServerOptions{.listen = absl::GetFlag(FLAGS_listen),
                       .threads = std::clamp(cores / 2, 1, 8),
                       .reads_wait = absl::GetFlag(FLAGS_batch_wait) > absl::ZeroDuration(),
                       .grace = absl::GetFlag(FLAGS_grace),
                       .reply_timeout = absl::GetFlag(FLAGS_reply_timeout),
                       .shared_bytes = shared_mib < 0 ? memory.shared() : shared_mib << 20,
                       .receiving_bytes = memory.receiving()};
}

}  // namespace

absl::StatusOr<Settings> ReadSettings() {
  RETURN_IF_ERROR(CheckTimes());
  const int threads = absl::GetFlag(FLAGS_threads);
  if (threads < 0 || threads > 4096) return Invalid("--threads must be 0 to 4096");
  ASSIGN_OR_RETURN(const int64_t bytes, Bytes(FLAGS_memory_mib, kernels::cpu::AvailableMemory()));
  const MemoryPlan memory(bytes);
  Settings settings{.cores = threads > 0 ? threads : kernels::cpu::UsableCores(),
                    .idle_bytes = memory.idle(),
                    .devices = absl::GetFlag(FLAGS_devices)};
  ASSIGN_OR_RETURN(settings.shards, ReadShards(memory));
  ASSIGN_OR_RETURN(settings.reads, ReadQueue(settings.cores));
  ASSIGN_OR_RETURN(settings.storage, ReadStorage());
  ASSIGN_OR_RETURN(settings.server, ReadServer(settings.cores, memory));
  return settings;
}

}  // namespace embedserve::server
