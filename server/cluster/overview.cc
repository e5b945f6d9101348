#include "server/cluster/overview.h"

#include <algorithm>
#include <vector>

#include "proto/status.h"

namespace embedserve::server {
namespace {

using Description = v1::DescribeClusterResponse;

// The server may not yet have seen that it has been taken off the list.
void CorrectRole(const View& view, MemberId member, Description::Copy& copy) {
  if (copy.role() != "backup" && copy.role() != "follower") return;
  const state::Cell& record = view.cells[copy.cell()].value;
  if (IsListed(record, member) || Has(record.followers(), member)) return;
  copy.set_role(IsWanted(view.plan->cells(copy.cell()), member) ? "joining" : "leaving");
}

void AskForCopies(Node& node, const View& view, MemberId member, Description::Server& server) {
  peer::Request request;
  request.set_member(member);
  Deadline deadline(absl::Seconds(2), nullptr);
  const auto response = node.peers().Ask(server.address(), WireMessage(request), deadline);
  if (response.ok()) *server.mutable_copies() = response->copies();
  for (Description::Copy& copy : *server.mutable_copies()) CorrectRole(view, member, copy);
  server.set_problem(std::string(response.status().message()));
}

}  // namespace

absl::StatusOr<v1::GetMapResponse> GetMap(Node& node, const v1::GetMapRequest& request,
                                          Deadline& deadline) {
  v1::GetMapResponse response;
  const absl::Status current = node.registry().Refresh(deadline).status();
  const MapHandle map = node.registry().Current();
  if (map->version() > request.version()) *response.mutable_map() = *map;
  if (!response.has_map()) RETURN_IF_ERROR(current);  // Another server may have a newer one.
  return response;
}

absl::StatusOr<Description> DescribeCluster(Node& node,
                                            const v1::DescribeClusterRequest& /*request*/,
                                            Deadline& deadline) {
  const ViewHandle view = node.Latest();
  Description cluster;
  cluster.set_cells(view->config->cells());
  cluster.set_replicas(view->config->replicas());
  if (!node.registry().etcd().reachable()) {
    cluster.set_problem("this server cannot reach etcd, so this may be out of date");
  }
  std::vector<MemberId> members;
  for (const auto& [id, member] : view->members) {
    members.push_back(id);
    Description::Server& server = *cluster.add_servers();
    server.set_address(member->address());
    server.set_alive(view->IsAlive(id));
    server.set_draining(member->draining());
    server.set_follows(member->follows());
  }
  const int count = cluster.servers_size();
  RETURN_IF_ERROR(node.steps.RunAll(count, 32, deadline, [&](int i, Deadline& /*own*/) {
    Description::Server& server = *cluster.mutable_servers(i);
    if (server.alive()) AskForCopies(node, *view, members[i], server);
    return absl::OkStatus();
  }));
  std::sort(cluster.mutable_servers()->begin(), cluster.mutable_servers()->end(),
            [](const auto& a, const auto& b) { return a.address() < b.address(); });

  const state::Plan plan = PlanFor(*view, {});
  for (int cell = 0; cell < cluster.cells(); ++cell) {
    const auto copies = std::ranges::count_if(
        view->cells[cell]->backups(), [&](MemberId member) { return view->IsAlive(member); });
    if (!view->IsServed(cell)) cluster.add_unserved(cell);
    if (copies + int{view->IsServed(cell)} < cluster.replicas()) cluster.add_under_replicated(cell);
    if (!IsInPlace(view->cells[cell].value, plan.cells(cell))) cluster.add_moving(cell);
  }
  return cluster;
}

v1::GetStatusResponse StatusOf(Node& node) {
  const std::vector<CellHandle> cells = node.cells();
  std::vector<const Engine*> engines;
  engines.reserve(cells.size());
  for (const CellHandle& cell : cells) engines.push_back(&cell->engine());
  v1::GetStatusResponse status = Engine::Status(node.engines().shards, engines);
  const ViewHandle view = node.Latest();
  status.set_clustered(true);
  status.set_durability(AbslUnparseFlag(node.engines().storage.durability));
  status.set_epoch(view->config->epoch());
  status.set_tables(std::ssize(view->tables));
  return status;
}

}  // namespace embedserve::server
