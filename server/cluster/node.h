#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster/router.h"
#include "client/workers.h"
#include "server/cluster/keeper.h"
#include "server/cluster/planner.h"
#include "server/rpc/call.h"

namespace embedserve::server {

// An order for the primary of a cell, and what came of it.
struct Command {
  int cell = 0;
  peer::Order order;
  absl::Status status;
  peer::Outcome outcome;
};

// One server of a cluster, less its services. Thread-safe.
class Node {
 public:
  // Joins the cluster, and recovers the cells that are on the disk.
  static absl::StatusOr<std::unique_ptr<Node>> Open(ClusterOptions options, EngineOptions engines,
                                                    const ClientOptions& access);
  ~Node();

  // These four are for one thread, in this order.
  absl::Status Begin(const std::string& address);
  // Whether its copies have been up to date at some time since then.
  bool HasCaughtUp();
  // Hands its cells to their backups, and lets calls in flight end.
  void Leave(absl::Time deadline);
  absl::Status Close();

  const ClusterOptions& options() const { return options_; }
  const EngineOptions& engines() const { return site_->engines; }
  MemberId id() const { return membership_->id(); }
  Registry& registry() { return registry_; }
  Peers& peers() { return peers_; }
  Router& router() { return router_; }

  // As current as etcd lets it be.
  ViewHandle Latest();
  // Null if this server has no copy.
  CellHandle cell(int index) const;
  std::vector<CellHandle> cells() const;
  std::vector<v1::DescribeClusterResponse::Copy> Copies() const;

  // As Courier::Deliver.
  absl::Status Run(std::span<Command> commands, uint64_t epoch, Deadline& deadline);
  // It ends with the call, if one is given, or when the server stops.
  Deadline DeadlineOf(const CallHandle& call) const;
  bool closing() const { return closing_; }

  // Work of each kind may wait for that of the next, on any server, so each has its own threads.
  Workers callers{1024};
  Workers steps{1024};
  Workers writes{1024};
  Workers copies{1024};
  std::atomic<int> cell_calls = 0;  // In flight.

 private:
  Node(ClusterOptions options, const ClientOptions& access);

  bool LeadsWithBackup() const;

  const ClusterOptions options_;
  Etcd etcd_;
  Registry registry_;
  Peers peers_;
  Courier courier_;
  Router router_;
  std::unique_ptr<Membership> membership_;
  std::optional<Site> site_;
  std::deque<Keeper> keepers_;
  std::optional<Planner> planner_;
  std::optional<Chores> routine_;
  std::atomic<bool> caught_up_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<int64_t> give_up_at_ = INT64_MAX;  // In Unix microseconds.
};

}  // namespace embedserve::server
