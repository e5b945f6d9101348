#include "server/cluster/flags.h"

#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/status.h"
#include "server/cluster/cluster.h"
#include "server/rpc/tls.h"
#include "server/tables/definition.h"

ABSL_FLAG(std::string, etcd, "",
          "Makes the server one of a cluster: etcd's endpoints, as HOST:PORT,HOST:PORT.");
ABSL_FLAG(std::string, etcd_ca, "", "Turns on TLS to etcd: a PEM file of certificates to trust.");
ABSL_FLAG(std::string, etcd_cert, "", "The PEM certificate chain to show to etcd.");
ABSL_FLAG(std::string, etcd_key, "", "The PEM key of --etcd_cert.");
ABSL_FLAG(std::string, cluster, "embedserve", "Tells apart clusters that share an etcd.");
ABSL_FLAG(std::string, advertise, "",
          "HOST:PORT at which clients and other servers reach this one. The default is --listen.");
ABSL_FLAG(int, cells, 0,
          "Units of replication and placement, a few for each server that there will ever be. The "
          "first server fixes it. 0 is the cluster's, or 12 for a new one.");
ABSL_FLAG(
    int, replicas, 0,
    "Copies of each cell. The first server fixes it. 0 is the cluster's, or 1 for a new one.");
ABSL_FLAG(std::string, follow, "",
          "Makes the server a read-only follower in this pool, whose servers share all the cells.");
ABSL_FLAG(absl::Duration, replace_after, absl::Minutes(1),
          "How long a server may be away before its copies are made anew on others.");
ABSL_FLAG(absl::Duration, max_lag, absl::Minutes(1),
          "A follower refuses reads from a copy that is older than this.");

namespace embedserve::server {
namespace {

// etcd's own tools write endpoints as URLs.
absl::Status ParseEtcd(ClusterOptions& options) {
  const TlsFiles tls{absl::GetFlag(FLAGS_etcd_cert), absl::GetFlag(FLAGS_etcd_key),
                     absl::GetFlag(FLAGS_etcd_ca)};
  RETURN_IF_ERROR(Prefixed(Check({tls.certificate, tls.key}), "--etcd_cert and --etcd_key: "));
  RETURN_IF_ERROR(Prefixed(Check({.ca = tls.ca}), "--etcd_ca: "));
  bool secure = !tls.ca.empty() || !tls.key.empty();
  const std::string list = absl::GetFlag(FLAGS_etcd);
  for (absl::string_view endpoint : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    endpoint = absl::StripSuffix(absl::StripAsciiWhitespace(endpoint), "/");
    secure |= absl::ConsumePrefix(&endpoint, "https://");
    absl::ConsumePrefix(&endpoint, "http://");
    if (!absl::StrContains(endpoint, ':')) {
      return Invalid("--etcd: ", Quoted(endpoint), " is not HOST:PORT, such as 127.0.0.1:2379");
    }
    options.etcd.emplace_back(endpoint);
  }
  if (secure) options.etcd_access.credentials = ToCall(tls);
  return options.etcd.empty() ? Invalid("--etcd names no endpoint") : absl::OkStatus();
}

}  // namespace

bool WantsCluster() { return !absl::GetFlag(FLAGS_etcd).empty(); }

absl::Status CheckNotClusterData(const Path& data_dir) {
  if (absl::GetFlag(FLAGS_replicas) > 1 || !absl::GetFlag(FLAGS_follow).empty()) {
    return Invalid("--replicas and --follow are for a cluster, which needs --etcd");
  }
  if (!PosixFileSystem().Open(data_dir / kIdentityFile, FileSystem::Mode::kRead).ok()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat(data_dir.string(), " is that of a server of a cluster; give it its --etcd"));
}

absl::StatusOr<ClusterOptions> ClusterOptionsFromFlags() {
  ClusterOptions options{.name = absl::GetFlag(FLAGS_cluster),
                         .advertise = absl::GetFlag(FLAGS_advertise),
                         .follows = absl::GetFlag(FLAGS_follow),
                         .replace_after = absl::GetFlag(FLAGS_replace_after),
                         .max_lag = absl::GetFlag(FLAGS_max_lag)};
  RETURN_IF_ERROR(ParseEtcd(options));
  RETURN_IF_ERROR(CheckName("--cluster: the", options.name));
  if (!options.follows.empty()) RETURN_IF_ERROR(CheckName("--follow: the", options.follows));
  if (const int cells = absl::GetFlag(FLAGS_cells); cells != 0) {
    if (cells < 0 || cells > kMaxCells) return Invalid("--cells must be 1 to ", kMaxCells);
    options.cells = cells;
  }
  if (const int replicas = absl::GetFlag(FLAGS_replicas); replicas != 0) {
    if (replicas < 0 || replicas > 9) return Invalid("--replicas must be 1 to 9");
    options.replicas = replicas;
  }
  if (options.replace_after < absl::ZeroDuration()) return Invalid("--replace_after is negative");
  if (options.max_lag < absl::Seconds(1)) return Invalid("--max_lag must be at least 1s");
  return options;
}

}  // namespace embedserve::server
