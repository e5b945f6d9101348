#include "server/cluster/snapshot_calls.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "proto/placement.h"
#include "proto/random_id.h"
#include "proto/status.h"
#include "server/cluster/changes.h"
#include "server/cluster/cut.h"
#include "server/storage/snapshot_errors.h"
#include "server/tables/definition.h"

namespace embedserve::server {
namespace {

constexpr const char* kOneAtATime = "snapshot";

absl::StatusOr<const Stored<state::Snapshot>*> Find(const View& view, const std::string& name) {
  RETURN_IF_ERROR(CheckName("snapshot", name));
  const auto found = view.snapshots.find(name);
  if (found == view.snapshots.end()) return NoSuchSnapshot(name);
  return &found->second;
}

v1::Snapshot Describe(const std::string& name, const ClusterCut& cut) {
  v1::Snapshot snapshot;
  snapshot.set_name(name);
  snapshot.set_id(RandomId());
  snapshot.set_created_unix_micros(cut.cells.front().created_unix_micros());
  for (const v1::Snapshot& cell : cut.cells) snapshot.set_bytes(snapshot.bytes() + cell.bytes());
  for (const auto& [table_name, table] : cut.view->tables) {
    const auto& steps = cut.cells[table->cells(0)].steps();
    const auto step = steps.find(ShareName(table.value));
    (*snapshot.mutable_steps())[table_name] = step == steps.end() ? 0 : step->second;
  }
  return snapshot;
}

absl::StatusOr<v1::Snapshot> Save(Node& node, const v1::CreateSnapshotRequest& request,
                                  Deadline& deadline) {
  const std::string& name = request.name();
  ASSIGN_OR_RETURN(const Reservation reservation, Reservation::Take(node, kOneAtATime, deadline));
  if (!request.overwrite() && reservation.view().snapshots.contains(name)) {
    return SnapshotExists(name);
  }
  const int64_t generation = reservation.generation();
  ASSIGN_OR_RETURN(const ClusterCut cut, CutCells(node, reservation.view(), generation, deadline));
  state::Snapshot saved;
  *saved.mutable_snapshot() = Describe(name, cut);
  saved.set_generation(generation);
  state::Manifest manifest;
  for (const auto& [each, table] : cut.view->tables) *manifest.add_tables() = table.value;

  const Keys& keys = node.registry().keys();
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    const auto listed = Find(view, name);
    if (listed.ok() && (**listed)->generation() == generation) return std::nullopt;
    ASSIGN_OR_RETURN(Transaction publish, reservation.Begin(view, keys));
    return reservation.End(publish)
        .Put(keys.snapshot(name), saved)
        .Put(keys.manifest(name), manifest);
  }));
  spdlog::info("saved snapshot {}: {} bytes", name, saved.snapshot().bytes());
  return saved.snapshot();
}

// The tables are listed under the new epoch first, where nobody looks until the epoch begins.
absl::Status ListTablesAt(Node& node, const std::string& snapshot, uint64_t epoch) {
  Registry& registry = node.registry();
  ASSIGN_OR_RETURN(const etcd::RangeResponse stored,
                   registry.etcd().Read(registry.keys().manifest(snapshot)));
  state::Manifest manifest;
  if (stored.entries().empty() || !manifest.ParseFromString(stored.entries(0).value())) {
    return absl::DataLossError("etcd has lost the snapshot's list of tables");
  }
  for (int first = 0; first < manifest.tables_size(); first += kChangesAtOnce) {
    Transaction list;
    for (int i = first; i < std::min(first + kChangesAtOnce, manifest.tables_size()); ++i) {
      const v1::PlacedTable& table = manifest.tables(i);
      list.Put(registry.keys().table(epoch, table.definition().name()), table);
    }
    RETURN_IF_ERROR(registry.etcd().Commit(list).status());
  }
  return absl::OkStatus();
}

// Each cell restores itself when it sees the new epoch, and answers once it has.
absl::Status AwaitEpoch(Node& node, const View& view, uint64_t epoch, Deadline& deadline) {
  std::vector<Command> commands = SaveCommands(view, peer::Order::Save::RESTORED, 0);
  while (true) {
    absl::Status status = node.Run(commands, epoch, deadline);
    if (!absl::IsUnavailable(status)) return status;
    RETURN_IF_ERROR(deadline.Check());
  }
}

// The backups load the snapshot after their primaries. One that cannot is not awaited for ever.
void AwaitBackups(Node& node, absl::Duration patience, Deadline& deadline) {
  const auto has_joined = [](const View& view, int cell) {
    return std::ranges::all_of(view.plan->cells(cell).members(), [&](MemberId member) {
      return !view.IsStaying(member) || member == view.cells[cell]->primary() ||
             Has(view.cells[cell]->backups(), member);
    });
  };
  const absl::Duration end = Uptime() + patience;
  for (ViewHandle view = node.Latest(); Uptime() < end; view = node.registry().view()) {
    const auto cells = std::views::iota(0, view->config->cells());
    if (std::ranges::all_of(cells, [&](int cell) { return has_joined(*view, cell); })) return;
    if (!deadline.Sleep(absl::Milliseconds(5)).ok()) return;
  }
}

}  // namespace

absl::StatusOr<v1::CreateSnapshotResponse> SaveCluster(Node& node,
                                                       const v1::CreateSnapshotRequest& request,
                                                       Deadline& deadline) {
  RETURN_IF_ERROR(CheckName("snapshot", request.name()));
  absl::StatusOr<v1::Snapshot> saved = Save(node, request, deadline);
  for (int tries = 1; tries < 5 && absl::IsAborted(saved.status()); ++tries) {
    spdlog::warn("snapshot {}: {}; trying again", request.name(),
                 std::string(saved.status().message()));
    saved = Save(node, request, deadline);
  }
  v1::CreateSnapshotResponse response;
  ASSIGN_OR_RETURN(*response.mutable_snapshot(), saved);
  return response;
}

absl::StatusOr<v1::RestoreSnapshotResponse> RestoreCluster(
    Node& node, const v1::RestoreSnapshotRequest& request, Deadline& deadline) {
  ASSIGN_OR_RETURN(const Reservation reservation, Reservation::Take(node, kOneAtATime, deadline));
  const View& before = reservation.view();
  ASSIGN_OR_RETURN(const Stored<state::Snapshot>* saved, Find(before, request.name()));
  RETURN_IF_ERROR(CheckSameSnapshot(request, (*saved)->snapshot()));
  std::vector<Command> checks =
      SaveCommands(before, peer::Order::Save::CHECK, (*saved)->generation());
  RETURN_IF_ERROR(
      Prefixed(node.Run(checks, before.config->epoch(), deadline), "nothing changed: "));

  const absl::Duration start = Uptime();
  state::Config config = before.config.value;
  config.set_epoch(NextEpoch(config.epoch()));
  config.set_restoring((*saved)->generation());
  RETURN_IF_ERROR(ListTablesAt(node, request.name(), config.epoch()));
  const Keys& keys = node.registry().keys();
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    if (view.config->epoch() == config.epoch()) return std::nullopt;
    RETURN_IF_ERROR(Find(view, request.name()).status());
    ASSIGN_OR_RETURN(Transaction begin, reservation.Begin(view, keys));
    return begin.If(keys.snapshot(request.name()), saved->revision)
        .Put(keys.config(), config)
        .EraseAll(keys.tables(before.config->epoch()));
  }));
  RETURN_IF_ERROR(Prefixed(AwaitEpoch(node, before, config.epoch(), deadline),
                           "the restore has begun, and goes on: "));
  AwaitBackups(node, absl::Seconds(30) + 4 * (Uptime() - start), deadline);
  config.clear_restoring();  // If this is lost, the cells merely keep a file for longer.
  const Transaction end = Transaction()
                              .If(keys.pending(kOneAtATime), reservation.generation())
                              .Put(keys.config(), config);
  node.registry().etcd().Commit(end).IgnoreError();
  spdlog::info("restored snapshot {}; the epoch is now {}", request.name(), config.epoch());
  v1::RestoreSnapshotResponse response;
  *response.mutable_snapshot() = (*saved)->snapshot();
  response.set_epoch(config.epoch());
  return response;
}

absl::StatusOr<v1::ListSnapshotsResponse> ListSaved(Node& node,
                                                    const v1::ListSnapshotsRequest& /*request*/,
                                                    Deadline& /*deadline*/) {
  v1::ListSnapshotsResponse response;
  const ViewHandle view = node.Latest();
  for (const auto& [name, saved] : view->snapshots) *response.add_snapshots() = saved->snapshot();
  return response;
}

absl::StatusOr<v1::DeleteSnapshotResponse> DeleteSaved(Node& node,
                                                       const v1::DeleteSnapshotRequest& request,
                                                       Deadline& deadline) {
  const Keys& keys = node.registry().keys();
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    RETURN_IF_ERROR(Find(view, request.name()).status());
    return Transaction().Erase(keys.snapshot(request.name())).Erase(keys.manifest(request.name()));
  }));
  return v1::DeleteSnapshotResponse();
}

}  // namespace embedserve::server
