#include "server/cluster/placement_calls.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <string>

#include "proto/placement.h"
#include "proto/status.h"
#include "server/cluster/changes.h"

namespace embedserve::server {

absl::StatusOr<v1::DrainServerResponse> DrainServer(Node& node,
                                                    const v1::DrainServerRequest& request,
                                                    Deadline& deadline) {
  const Keys& keys = node.registry().keys();
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    Transaction change;
    bool found = false;
    bool holds_cells = false;
    int others = 0;
    for (const auto& [id, stored] : view.members) {
      auto [member, revision] = stored;
      if (member.address() != request.address()) {
        others += int{view.IsAlive(id) && !member.draining() && member.follows().empty()};
        continue;
      }
      found = true;
      holds_cells |= member.follows().empty() && view.IsAlive(id);
      member.set_draining(!request.undo());
      change.If(keys.member(id), revision).Put(keys.member(id), member);
    }
    if (!found) {
      return absl::NotFoundError(
          absl::StrCat("no server has the address ", Quoted(request.address())));
    }
    if (request.undo() || !holds_cells || others >= view.config->replicas()) return change;
    return absl::FailedPreconditionError(
        absl::StrCat("that would leave ", others, " running servers for ", view.config->replicas(),
                     " replicas; add one first"));
  }));
  return v1::DrainServerResponse();
}

// The tables go first, so that whatever older copy then takes the cell, nobody reads from it.
absl::StatusOr<v1::AbandonCellResponse> AbandonCell(Node& node,
                                                    const v1::AbandonCellRequest& request,
                                                    Deadline& deadline) {
  const Keys& keys = node.registry().keys();
  const int cell = request.cell();
  std::set<std::string> dropped;
  for (bool done = false; !done;) {
    RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
      if (cell < 0 || cell >= view.config->cells()) {
        return Invalid("cell is ", cell, ", but cells run from 0 to ", view.config->cells() - 1);
      }
      const auto& [record, revision] = view.cells[cell];
      const auto runs = [&](MemberId member) { return view.IsAlive(member); };
      if (view.IsServed(cell) || std::ranges::any_of(record.backups(), runs)) {
        return absl::FailedPreconditionError(
            absl::StrCat("cell ", cell, " has an up-to-date copy on a running server"));
      }
      Transaction change;
      change.If(keys.cell(cell), revision).If(keys.config(), view.config.revision);
      for (const auto& [name, table] : view.tables) {
        if (!HasShareIn(table.value, cell)) continue;
        dropped.insert(name);
        if (change.message().changes_size() < kChangesAtOnce) {
          change.Erase(keys.table(view.config->epoch(), name));
        }
      }
      done = !request.confirm() || change.message().changes().empty();
      if (!request.confirm()) return std::nullopt;
      state::Cell vacant;
      vacant.set_term(record.term());
      return done ? change.Put(keys.cell(cell), vacant).Erase(keys.reached(cell)) : change;
    }));
  }
  if (request.confirm())
    spdlog::warn("cell {} has been abandoned, with {} tables", cell, dropped.size());
  v1::AbandonCellResponse response;
  for (const std::string& name : dropped) response.add_dropped_tables(name);
  return response;
}

}  // namespace embedserve::server
