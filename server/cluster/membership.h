#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/options.h"
#include "proto/random_id.h"
#include "server/cluster/registry.h"
#include "server/storage/file_system.h"
#include "server/storage/framing.h"

namespace embedserve::server {

struct ClusterOptions {
  std::vector<std::string> etcd;
  ClientOptions etcd_access;
  std::string name;
  std::string advertise;  // Empty for the address that the server listens on.
  // Each must agree with the cluster's, if it is given.
  std::optional<int> cells;
  std::optional<int> replicas;
  std::string follows;
  absl::Duration replace_after;
  absl::Duration max_lag;
};

// The file that makes a data directory a cluster's.
inline constexpr const char* kIdentityFile = "member";

// A server's place in its cluster. The last four calls are for one thread.
class Membership {
 public:
  // Locks the data directory, waits for etcd, and founds the cluster if there is none.
  static absl::StatusOr<std::unique_ptr<Membership>> Open(const ClusterOptions& options,
                                                          const Path& folder, Registry& registry);

  MemberId id() const { return id_; }
  uint64_t incarnation() const { return incarnation_; }

  // Shows the others that this process is running, once the one before it has lost its lease.
  absl::Status Announce(const std::string& address);
  // Does so again if this one has lost its own.
  absl::Status Renew();
  // Tells the others to hand it no more cells.
  absl::Status SayLeaving();
  void Leave() { lease_.reset(); }

 private:
  Membership(Registry& registry, std::string follows)
      : registry_(registry), follows_(std::move(follows)) {}

  absl::Status Identify(const Path& folder, const View& view);
  absl::StatusOr<bool> TryAnnounce(const View& view);

  Registry& registry_;
  const std::string follows_;
  const uint64_t incarnation_ = RandomId();
  MemberId id_ = 0;
  std::string address_;
  std::unique_ptr<File> lock_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace embedserve::server
