#include "server/cluster/planner.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <string>

#include "proto/status.h"
#include "server/cluster/balance.h"
#include "server/cluster/timing.h"

namespace embedserve::server {
namespace {

bool IsPlanned(const View& view, MemberId member) {
  return std::ranges::any_of(view.plan->cells(),
                             [&](const state::Plan::Cell& cell) { return IsWanted(cell, member); });
}

// A cell that has no running primary waits for those that have its writes.
bool IsAwaited(const View& view, MemberId member) {
  for (int cell = 0; cell < view.config->cells(); ++cell) {
    if (!view.IsServed(cell) && IsListed(view.cells[cell].value, member)) return true;
  }
  return false;
}

}  // namespace

bool Planner::HasGone(const View& view, MemberId member) const {
  const auto absent = absent_since_.find(member);
  if (absent == absent_since_.end() || IsAwaited(view, member)) return false;
  const bool succeeded = std::ranges::any_of(view.alive, [&](const auto& other) {
    return view.AddressOf(other.first) == view.AddressOf(member);
  });
  return succeeded || Uptime() - absent->second >= replace_after_;
}

state::Plan PlanFor(const View& view, const std::vector<MemberId>& gone) {
  std::map<std::string, std::set<MemberId>> pools = {{"", {}}};
  for (const auto& [id, member] : view.members) {
    const bool present = view.IsAlive(id) || (IsPlanned(view, id) && !Has(gone, id));
    if (present && !member->draining()) pools[member->follows()].insert(id);
  }
  if (pools[""].empty()) return view.plan.value;

  state::Plan plan;
  for (int cell = 0; cell < view.config->cells(); ++cell) plan.add_cells();
  for (const auto& [pool, members] : pools) {
    Assignment cells;
    for (const state::Plan::Cell& cell : view.plan->cells()) {
      const auto& held = pool.empty() ? cell.members() : cell.followers();
      cells.emplace_back(held.begin(), held.end());
    }
    cells = Balance(std::move(cells), members, pool.empty() ? view.config->replicas() : 1);
    for (int i = 0; i < plan.cells_size(); ++i) {
      state::Plan::Cell& cell = *plan.mutable_cells(i);
      (pool.empty() ? cell.mutable_members() : cell.mutable_followers())
          ->Add(cells[i].begin(), cells[i].end());
    }
  }
  return plan;
}

absl::Status Planner::Step() {
  const ViewHandle view = registry_.view();
  const bool informed = registry_.etcd().reachable();
  std::erase_if(absent_since_, [&](const auto& entry) {
    return !informed || view->IsAlive(entry.first) || !view->members.contains(entry.first);
  });
  std::vector<MemberId> gone;
  for (const auto& [id, member] : view->members) {
    if (informed && !view->IsAlive(id)) absent_since_.emplace(id, Uptime());
    if (HasGone(*view, id)) gone.push_back(id);
  }
  const auto first =
      std::ranges::find_if(view->alive, [](const auto& entry) { return !entry.second->leaving(); });
  const std::pair state(view->revision, gone.size());
  if (!informed || first == view->alive.end() || first->first != self_ || state == settled_) {
    return absl::OkStatus();
  }

  const Keys& keys = registry_.keys();
  Transaction change;
  change.If(keys.plan(), view->plan.revision);
  const state::Plan plan = PlanFor(*view, gone);
  if (plan.SerializeAsString() != view->plan->SerializeAsString()) {
    change.Put(keys.plan(), plan);
  } else if (!gone.empty() && !IsPlanned(*view, gone.front())) {
    change.If(keys.alive(gone.front()), 0).Erase(keys.member(gone.front()));
    spdlog::info("forgetting the server that was at {}", view->AddressOf(gone.front()));
  } else {
    settled_ = state;
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(registry_.etcd().Commit(change).status());
  return registry_.Read().status();
}

bool IsInPlace(const state::Cell& record, const state::Plan::Cell& plan) {
  return !plan.members().empty() && plan.members(0) == record.primary() &&
         std::is_permutation(plan.members().begin() + 1, plan.members().end(),
                             record.backups().begin(), record.backups().end()) &&
         std::ranges::is_permutation(plan.followers(), record.followers());
}

}  // namespace embedserve::server
