#include "server/cluster/changes.h"

#include <utility>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<Reservation> Reservation::Take(Node& node, const std::string& name,
                                              Deadline& deadline) {
  RETURN_IF_ERROR(CheckWritable(node));
  Registry& registry = node.registry();
  Reservation reservation;
  reservation.key_ = registry.keys().pending(name);
  ASSIGN_OR_RETURN(reservation.lease_, Lease::Take(registry.etcd()));
  state::Alive holder;
  holder.set_incarnation(reservation.lease_->id());
  Transaction take;
  take.If(reservation.key_, 0).Put(reservation.key_, holder, reservation.lease_->id());
  for (;; absl::SleepFor(absl::Milliseconds(20))) {
    RETURN_IF_ERROR(deadline.Check());
    RETURN_IF_ERROR(registry.etcd().Commit(take).status());
    ASSIGN_OR_RETURN(const etcd::RangeResponse held, registry.etcd().Read(reservation.key_));
    if (held.entries().empty() || held.entries(0).value() != holder.SerializeAsString()) continue;
    reservation.generation_ = held.entries(0).mod_revision();
    ASSIGN_OR_RETURN(reservation.view_, registry.Read());
    return reservation;
  }
}

absl::StatusOr<Transaction> Reservation::Begin(const View& now, const Keys& keys) const {
  if (now.config->epoch() != view_->config->epoch()) {
    return absl::AbortedError("a snapshot was restored meanwhile; nothing changed");
  }
  if (now.IsGarbage(generation_)) {
    return absl::UnavailableError("this server lost touch with etcd meanwhile; nothing changed");
  }
  return Transaction().If(key_, generation_).If(keys.config(), now.config.revision);
}

absl::Status Transact(Node& node, Deadline& deadline, absl::FunctionRef<Draft(const View&)> draft) {
  RETURN_IF_ERROR(CheckWritable(node));
  while (true) {
    ASSIGN_OR_RETURN(const ViewHandle view, node.registry().Read());
    ASSIGN_OR_RETURN(const std::optional<Transaction> transaction, draft(*view));
    if (!transaction) return absl::OkStatus();
    RETURN_IF_ERROR(deadline.Check());
    ASSIGN_OR_RETURN(const std::optional<int64_t> made,
                     node.registry().etcd().Commit(*transaction));
    if (made) return node.registry().Read().status();
  }
}

absl::Status CheckWritable(const Node& node) {
  if (node.options().follows.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("this server is a read-only follower; ask another");
}

absl::StatusOr<bool> WasDone(Node& node, const v1::WriteId* id) {
  if (id == nullptr) return false;
  Registry& registry = node.registry();
  RETURN_IF_ERROR(CheckEpoch(*id, node.Latest()->config->epoch()));
  ASSIGN_OR_RETURN(const etcd::RangeResponse done, registry.etcd().Read(registry.keys().done(*id)));
  return !done.entries().empty();
}

absl::Status MarkDone(Node& node, const v1::WriteId* id, Transaction& transaction) {
  if (id == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t lease, node.registry().etcd().Grant(absl::Hours(1)));
  const std::string key = node.registry().keys().done(*id);
  transaction.If(key, 0).Put(key, *id, lease);
  return absl::OkStatus();
}

}  // namespace embedserve::server
