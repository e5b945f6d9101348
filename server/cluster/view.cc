#include "server/cluster/view.h"

#include <tuple>

#include "absl/hash/hash.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "proto/checks.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/tables/values.h"

namespace embedserve::server {
namespace {

absl::Status Unreadable(const etcd::Entry& entry) {
  return absl::DataLossError(absl::StrCat("etcd: the key ", Quoted(entry.key()), " is damaged"));
}

template <class Message>
absl::Status Take(const etcd::Entry& entry, Stored<Message>& stored) {
  stored.revision = entry.mod_revision();
  return stored.value.ParseFromString(entry.value()) ? absl::OkStatus() : Unreadable(entry);
}

// `name` is what follows the kind of key.
absl::Status Add(const etcd::Entry& entry, absl::string_view name, View& view) {
  uint64_t number = 0;
  const auto numbered = [&](absl::string_view kind) {
    return absl::ConsumePrefix(&name, kind) && absl::SimpleAtoi(name, &number);
  };
  if (name == "plan") return Take(entry, view.plan);
  if (numbered("member/")) return Take(entry, view.members[number]);
  if (numbered("alive/")) return Take(entry, view.alive[number]);
  if (numbered("cell/")) {
    return number < view.cells.size() ? Take(entry, view.cells[number]) : Unreadable(entry);
  }
  if (absl::ConsumePrefix(&name, absl::StrCat("table/", view.config->epoch(), "/"))) {
    return Take(entry, view.tables[std::string(name)]);
  }
  if (absl::ConsumePrefix(&name, "snapshot/")) {
    return Take(entry, view.snapshots[std::string(name)]);
  }
  if (absl::ConsumePrefix(&name, "pending/")) view.generations.insert(entry.mod_revision());
  return absl::OkStatus();
}

}  // namespace

std::string Keys::member(MemberId member) const { return absl::StrCat(state(), "member/", member); }
std::string Keys::alive(MemberId member) const { return absl::StrCat(state(), "alive/", member); }
std::string Keys::cell(int cell) const { return absl::StrCat(state(), "cell/", cell); }
std::string Keys::tables(uint64_t epoch) const {
  return absl::StrCat(state(), "table/", epoch, "/");
}
std::string Keys::reached(int cell) const { return absl::StrCat(root_, "reached/", cell); }
std::string Keys::done(const v1::WriteId& id) const {
  return absl::StrCat(root_, "done/", id.client(), "-", id.sequence());
}

absl::StatusOr<View> View::Parse(const etcd::RangeResponse& state, const Keys& keys) {
  View view{.revision = state.header().revision()};
  for (const etcd::Entry& entry : state.entries()) {
    view.digest = absl::Hash<std::tuple<uint64_t, std::string, int64_t>>()(
        {view.digest, entry.key(), entry.mod_revision()});
    if (entry.key() != keys.config()) continue;
    RETURN_IF_ERROR(Take(entry, view.config));
    if (view.config->format_version() > kFormatVersion) {
      return absl::FailedPreconditionError("the cluster was made by a later release");
    }
    if (view.config->cells() < 1 || view.config->cells() > kMaxCells) return Unreadable(entry);
  }
  if (view.config.revision == 0) return view;
  view.cells.resize(view.config->cells());
  const size_t skipped = keys.state().size();
  for (const etcd::Entry& entry : state.entries()) {
    RETURN_IF_ERROR(Add(entry, absl::string_view(entry.key()).substr(skipped), view));
  }
  while (view.plan->cells_size() < view.config->cells()) view.plan.value.add_cells();
  view.generations.insert(view.config->restoring());
  for (const auto& [name, table] : view.tables) view.generations.insert(table->generation());
  for (const auto& [name, saved] : view.snapshots) view.generations.insert(saved->generation());
  return view;
}

bool View::IsServed(int cell) const {
  const auto found = alive.find(cells[cell]->primary());
  return found != alive.end() && found->second->incarnation() == cells[cell]->incarnation();
}

std::string View::AddressOf(MemberId member) const {
  const auto found = members.find(member);
  return found == members.end() ? "" : found->second->address();
}

absl::StatusOr<const Stored<v1::PlacedTable>*> View::Find(const std::string& table) const {
  if (const auto found = tables.find(table); found != tables.end()) return &found->second;
  return NoSuchTable(table);
}

v1::ClusterMap View::MapFor(const std::string& pool) const {
  const auto serves = [&](MemberId member) {
    const auto found = members.find(member);
    return found != members.end() && found->second->follows() == pool && IsStaying(member);
  };
  v1::ClusterMap map;
  map.set_version(revision);
  map.set_epoch(config->epoch());
  map.set_read_only(!pool.empty());
  // Until a pool has a copy of a cell, its primary stands in.
  for (const auto& [cell, changed] : cells) {
    const auto follower = std::find_if(cell.followers().begin(), cell.followers().end(), serves);
    map.add_routes(AddressOf(follower != cell.followers().end() ? *follower : cell.primary()));
  }
  for (const auto& [id, member] : members) {
    if (serves(id)) map.add_servers(member->address());
  }
  for (const auto& [name, table] : tables) *map.add_tables() = table.value;
  return map;
}

}  // namespace embedserve::server
