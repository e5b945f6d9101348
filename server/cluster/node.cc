#include "server/cluster/node.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "proto/status.h"

namespace embedserve::server {
namespace {

void Await(absl::Time deadline, absl::FunctionRef<bool()> condition) {
  while (!condition() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(2));
}

}  // namespace

Node::Node(ClusterOptions options, const ClientOptions& access)
    : options_(std::move(options)),
      etcd_(options_.etcd, options_.etcd_access),
      registry_(etcd_, options_.name, options_.follows),
      peers_(access),
      courier_(registry_, access),
      router_(courier_) {}

absl::StatusOr<std::unique_ptr<Node>> Node::Open(ClusterOptions options, EngineOptions engines,
                                                 const ClientOptions& access) {
  std::unique_ptr<Node> node(new Node(std::move(options), access));
  Registry& registry = node->registry_;
  ASSIGN_OR_RETURN(node->membership_,
                   Membership::Open(node->options_, engines.storage.folder, registry));
  engines.storage.folder /= "cells";
  engines.storage.checkpoint_bytes /= 8;  // A server has about that many logs.
  node->site_.emplace(registry, node->peers_, *node->membership_, std::move(engines));
  for (int cell = 0; cell < registry.view()->config->cells(); ++cell) {
    RETURN_IF_ERROR(node->keepers_.emplace_back(*node->site_, cell).Recover());
  }
  return node;
}

Node::~Node() {
  registry_.StopWatching();
  routine_.reset();
}

absl::Status Node::Begin(const std::string& address) {
  RETURN_IF_ERROR(membership_->Announce(address));
  const auto notice = [this] {
    for (Keeper& keeper : keepers_) keeper.Notice();
  };
  registry_.Watch(notice);
  notice();
  planner_.emplace(registry_, id(), options_.replace_after);
  // Both fail only for want of etcd, which the registry reports.
  routine_.emplace(absl::Milliseconds(50), [this] {
    membership_->Renew().IgnoreError();
    planner_->Step().IgnoreError();
  });
  const state::Config config = registry_.view()->config.value;
  spdlog::info("joined cluster {} as {}: {} cells, {} replicas", options_.name, address,
               config.cells(), config.replicas());
  return absl::OkStatus();
}

// It does not wait for a cell whose primary is down, as that may be waiting for this server.
bool Node::HasCaughtUp() {
  if (caught_up_) return true;
  const ViewHandle view = registry_.view();
  for (int index = 0; index < view->config->cells(); ++index) {
    const state::Cell& record = view->cells[index].value;
    if (record.primary() == 0) return false;
    const bool listed = Has(record.backups(), id()) || Has(record.followers(), id());
    const CellHandle held = cell(index);
    const bool current = held != nullptr && (held->primary() != nullptr ||
                                             (listed && held->replica().lag() < kSilence));
    const bool planned = IsWanted(view->plan->cells(index), id());
    if (planned && !current && (view->IsServed(index) || record.primary() == id())) return false;
  }
  return caught_up_ = true;
}

bool Node::LeadsWithBackup() const {
  const ViewHandle view = registry_.view();
  return std::ranges::any_of(view->cells, [&](const Stored<state::Cell>& record) {
    return record->primary() == id() && !record->backups().empty();
  });
}

void Node::Leave(absl::Time deadline) {
  routine_.reset();
  membership_->SayLeaving().IgnoreError();  // Then the others merely find out later.
  site_->leaving = true;
  for (Keeper& keeper : keepers_) keeper.Notice();
  Await(std::min(deadline, absl::Now() + kLeaseTtl),
        [this] { return !LeadsWithBackup() || !etcd_.reachable(); });
  closing_ = true;
  for (const CellHandle& held : cells()) {
    held->ranks().Close();
    held->engine().Drain(deadline);
  }
  Await(deadline, [this] { return cell_calls == 0; });
  for (Keeper& keeper : keepers_) keeper.Stop();
  membership_->Leave();
  give_up_at_ = absl::ToUnixMicros(std::min(deadline, absl::Now() + absl::Seconds(2)));
}

absl::Status Node::Close() {
  for (Workers* workers : {&callers, &steps, &writes, &copies}) workers->AwaitIdle();
  absl::Status status;
  for (const CellHandle& held : cells()) status.Update(held->engine().Close());
  return status;
}

ViewHandle Node::Latest() {
  if (etcd_.reachable()) registry_.Read().IgnoreError();
  return registry_.view();
}

CellHandle Node::cell(int index) const {
  return index >= 0 && index < std::ssize(keepers_) ? keepers_[index].cell() : nullptr;
}

std::vector<CellHandle> Node::cells() const {
  std::vector<CellHandle> held;
  for (const Keeper& keeper : keepers_) {
    if (CellHandle copy = keeper.cell()) held.push_back(std::move(copy));
  }
  return held;
}

std::vector<v1::DescribeClusterResponse::Copy> Node::Copies() const {
  const ViewHandle view = registry_.view();
  std::vector<v1::DescribeClusterResponse::Copy> described;
  for (int index = 0; index < std::ssize(keepers_); ++index) {
    const CellHandle held = cell(index);
    const std::string problem =
        keepers_[index].problem() + (held == nullptr ? "" : held->problem());
    if (held == nullptr && problem.empty()) continue;
    v1::DescribeClusterResponse::Copy& copy = described.emplace_back();
    copy.set_cell(index);
    copy.set_problem(problem);
    copy.set_role(held == nullptr ? "joining" : RoleOf(*view, *held, id()));
    if (held == nullptr) continue;
    copy.set_table_bytes(held->engine().catalog().Bytes());
    if (copy.role() == "primary" || copy.role() == "backup") continue;
    copy.set_lag_seconds(absl::ToDoubleSeconds(held->replica().lag()));
  }
  return described;
}

absl::Status Node::Run(std::span<Command> commands, uint64_t epoch, Deadline& deadline) {
  std::vector<Parcel> parcels(commands.size());
  for (size_t i = 0; i < commands.size(); ++i) {
    parcels[i].call.set_cell(commands[i].cell);
    parcels[i].call.set_order(commands[i].order.SerializeAsString());
  }
  MapHandle map = registry_.Current();
  if (map->epoch() != epoch) {
    const auto other = std::make_shared<v1::ClusterMap>(*map);
    other->set_epoch(epoch);
    map = other;
  }
  absl::Status status = courier_.Deliver(*map, parcels, deadline);
  for (size_t i = 0; i < commands.size(); ++i) {
    commands[i].status = parcels[i].status;
    if (!commands[i].outcome.ParseFromString(parcels[i].answer.order())) {
      status.Update(absl::InternalError("a cell's answer is damaged"));
    }
  }
  return status;
}

Deadline Node::DeadlineOf(const CallHandle& call) const {
  const absl::Duration timeout =
      call == nullptr ? absl::InfiniteDuration() : call->caller().deadline - absl::Now();
  return {timeout, [this, call] {
            return (call != nullptr && call->caller().cancelled) ||
                   absl::ToUnixMicros(absl::Now()) >= give_up_at_;
          }};
}

}  // namespace embedserve::server
