// The parts of Keeper for a cell that this server leads.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "server/cluster/keeper.h"

namespace embedserve::server {

void Keeper::Aim(const View& view, Primary& primary, const std::vector<MemberId>& joining) const {
  const state::Cell& record = view.cells[index_].value;
  const state::Plan::Cell& plan = view.plan->cells(index_);
  std::vector<MemberId> required(record.backups().begin(), record.backups().end());
  required.insert(required.end(), joining.begin(), joining.end());
  std::set<MemberId> members(required.begin(), required.end());
  members.insert(plan.members().begin(), plan.members().end());
  members.insert(plan.followers().begin(), plan.followers().end());
  members.erase(site_.self.id());
  std::vector<Feed::Target> targets;
  for (const MemberId member : members) {
    if (!view.IsAlive(member) && !Has(required, member)) continue;
    targets.push_back({member, view.AddressOf(member), Has(plan.followers(), member)});
  }
  primary.Aim(targets, required);
}

// A backup that is no longer planned stays until all that are have joined.
state::Cell Keeper::Revised(const View& view, const Primary::Health& health) const {
  const state::Cell& record = view.cells[index_].value;
  const state::Plan::Cell& plan = view.plan->cells(index_);
  std::set<MemberId> backups(health.current.begin(), health.current.end());
  for (const MemberId member : record.backups()) {
    if (Has(health.sound, member)) backups.insert(member);
  }
  std::erase_if(backups,
                [&](MemberId member) { return view.IsAlive(member) && !view.IsStaying(member); });
  const auto has_joined = [&](MemberId member) {
    return member == record.primary() || backups.contains(member);
  };
  if (std::ranges::all_of(plan.members(), has_joined)) {
    std::erase_if(backups, [&](MemberId member) { return !Has(plan.members(), member); });
  }
  state::Cell revised = record;
  revised.mutable_backups()->Assign(backups.begin(), backups.end());
  revised.clear_followers();
  for (const MemberId member : plan.followers()) {
    if (Has(Has(record.followers(), member) ? health.sound : health.live, member)) {
      revised.add_followers(member);
    }
  }
  return revised;
}

std::optional<MemberId> Keeper::Successor(const View& view, const Cell& cell,
                                          const Primary::Health& health) const {
  const auto& planned = view.plan->cells(index_).members();
  const auto fit = [&](MemberId member) {
    return Has(health.current, member) && view.IsStaying(member);
  };
  if (!site_.leaving && cell.health().ok()) {
    const bool due = !planned.empty() && fit(planned[0]) && !cell.IsSaving();
    return due ? std::optional(planned[0]) : std::nullopt;
  }
  const auto& backups = view.cells[index_]->backups();
  const auto found = std::ranges::find_if(backups, fit);
  return found == backups.end() ? std::nullopt : std::optional(*found);
}

// It notes the sample before last, which is on the disk with any durability.
void Keeper::NoteProgress(const View& view, const Primary& primary) {
  if (Uptime() < sampled_at_ + absl::Seconds(3)) return;
  sampled_at_ = Uptime();
  const uint64_t position = std::exchange(sampled_, primary.confirmed());
  if (position == noted_ || position > sampled_) return;
  const Keys& keys = site_.registry.keys();
  Transaction note;
  note.If(keys.cell(index_), view.cells[index_].revision);
  note.Put(keys.reached(index_), Mark{position}.Saved());
  if (site_.registry.etcd().Commit(note).value_or(std::nullopt)) noted_ = position;
}

absl::Duration Keeper::Lead(const View& view, Cell& cell) {
  const state::Cell& record = view.cells[index_].value;
  if (cell.primary() != nullptr && cell.primary()->term() != record.term()) cell.Resign();
  if (cell.primary() == nullptr) {
    const auto aim = [&](Primary& primary) { Aim(view, primary, {}); };
    if (!cell.TryLead(site_.peers, record.term(), [this] { Wake(); }, aim)) return kSoon;
    spdlog::info("cell {}: this server is its primary, in term {}", index_, record.term());
    return absl::ZeroDuration();
  }

  Primary& primary = *cell.primary();
  const bool may_change = site_.registry.etcd().reachable();
  std::vector<MemberId> joining;
  for (const Primary::Health before = primary.health(); const MemberId member : before.live) {
    const bool planned = Has(view.plan->cells(index_).members(), member);
    if (may_change && planned && view.IsStaying(member) && !Has(record.backups(), member))
      joining.push_back(member);
  }
  Aim(view, primary, joining);
  const Primary::Health health = primary.health();
  state::Cell next = Revised(view, health);
  const bool settled = next.SerializeAsString() == record.SerializeAsString();
  const std::optional<MemberId> successor =
      may_change && settled && joining.empty() ? Successor(view, cell, health) : std::nullopt;
  primary.SetClosed(successor.has_value());
  if (successor) {
    if (!cell.engine().store().writer().TryBetweenRecords([] {})) return kSoon;
    spdlog::info("cell {}: handing it to {}", index_, view.AddressOf(*successor));
    cell.Resign();
    cell.replica().AcceptFrom(record.term() + 1);
    next.set_term(record.term() + 1);
    next.set_primary(*successor);
    next.set_incarnation(view.alive.at(*successor)->incarnation());
    std::set<MemberId> backups(record.backups().begin(), record.backups().end());
    backups.erase(*successor);
    if (!site_.leaving) backups.insert(site_.self.id());
    next.mutable_backups()->Assign(backups.begin(), backups.end());
  } else if (settled || !may_change) {
    if (may_change) NoteProgress(view, primary);
    return joining.empty() ? kLater : kSoon;
  }
  Intend(view, std::move(next));
  return absl::ZeroDuration();
}

}  // namespace embedserve::server
