#include "server/cluster/membership.h"

#include <spdlog/spdlog.h>

#include "proto/random_id.h"
#include "proto/status.h"
#include "server/cluster/timing.h"
#include "server/storage/store.h"
#include "server/tables/values.h"

namespace embedserve::server {
namespace {

constexpr FileHeader::Magic kMagic = {'E', 'M', 'B', 'S', 'M', 'E', 'M', 'B'};

absl::Status CheckAgrees(absl::string_view flag, std::optional<int> given, int actual) {
  if (given.value_or(actual) == actual) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("--", flag, " is ", *given, ", but the cluster was founded with ", actual));
}

// It waits for as long as etcd does not answer.
absl::StatusOr<ViewHandle> FindOrFound(const ClusterOptions& options, bool may_found,
                                       Registry& registry) {
  state::Config config;
  config.set_format_version(kFormatVersion);
  config.set_id(RandomId());
  config.set_cells(options.cells.value_or(12));
  config.set_replicas(options.replicas.value_or(1));
  const std::string key = registry.keys().config();
  for (;; absl::SleepFor(absl::Milliseconds(50))) {
    absl::StatusOr<ViewHandle> view = registry.Read();
    if (absl::IsUnavailable(view.status())) continue;
    if (!view.ok() || (*view)->config.revision != 0 || !may_found) return view;
    // A follower would not know how many cells and replicas the others want.
    if (!options.follows.empty()) continue;
    registry.etcd().Commit(Transaction().If(key, 0).Put(key, config)).IgnoreError();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Membership>> Membership::Open(const ClusterOptions& options,
                                                             const Path& folder,
                                                             Registry& registry) {
  FileSystem& files = PosixFileSystem();
  std::unique_ptr<Membership> member(new Membership(registry, options.follows));
  RETURN_IF_ERROR(files.MakeFolder(folder / "cells"));
  ASSIGN_OR_RETURN(member->lock_, files.Open(folder / "lock", FileSystem::Mode::kCreate));
  RETURN_IF_ERROR(member->lock_->Lock());
  if (files.Open(folder / kRootFile, FileSystem::Mode::kRead).ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        folder.string(), " has the tables of a server that ran alone; give a member of a cluster ",
        "another --data_dir, and move tables with embedctl export and import"));
  }
  const bool is_new = !files.Open(folder / kIdentityFile, FileSystem::Mode::kRead).ok();
  ASSIGN_OR_RETURN(const ViewHandle view, FindOrFound(options, is_new, registry));
  if (view->config.revision != 0) {
    RETURN_IF_ERROR(CheckAgrees("cells", options.cells, view->config->cells()));
    RETURN_IF_ERROR(CheckAgrees("replicas", options.replicas, view->config->replicas()));
  }
  RETURN_IF_ERROR(member->Identify(folder, *view));
  return member;
}

absl::Status Membership::Identify(const Path& folder, const View& view) {
  state::Identity identity;
  const auto file = PosixFileSystem().Open(folder / kIdentityFile, FileSystem::Mode::kRead);
  if (absl::IsNotFound(file.status())) {
    ASSIGN_OR_RETURN(const std::vector<std::string> cells,
                     PosixFileSystem().List(folder / "cells"));
    if (!cells.empty()) return Prefixed(file.status(), "it has cells, but: ");
    identity.set_cluster(view.config->id());
    identity.set_member(RandomId() | 1);  // Zero is nobody.
    identity.set_follower(!follows_.empty());
    const std::string bytes = Framed(kMagic, identity);
    RETURN_IF_ERROR(
        ReplaceFile(PosixFileSystem(), folder / kIdentityFile, std::as_bytes(std::span(bytes))));
  } else {
    RETURN_IF_ERROR(file.status());
    RETURN_IF_ERROR(ReadFramed(**file, kMagic, identity));
  }
  id_ = identity.member();
  if (identity.cluster() != view.config->id()) {
    return absl::FailedPreconditionError(absl::StrCat(
        folder.string(), " belongs to a cluster that this etcd does not have; check --etcd and ",
        "--cluster, or restore etcd"));
  }
  if (identity.follower() == !follows_.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(folder.string(), " is that of ", identity.follower() ? "a" : "no",
                   " follower; to change that, use a new --data_dir"));
}

absl::StatusOr<bool> Membership::TryAnnounce(const View& view) {
  if (const auto alive = view.alive.find(id_); alive != view.alive.end()) {
    return alive->second->incarnation() == incarnation_;
  }
  for (const auto& [other, alive] : view.alive) {
    if (view.AddressOf(other) == address_) return false;
  }
  if (lease_ == nullptr || lease_->ended()) {
    ASSIGN_OR_RETURN(lease_, Lease::Take(registry_.etcd()));
  }
  const auto known = view.members.find(id_);
  auto [member, revision] = known == view.members.end() ? Stored<state::Member>() : known->second;
  member.set_address(address_);
  member.set_follows(follows_);
  state::Alive alive;
  alive.set_incarnation(incarnation_);
  const Keys& keys = registry_.keys();
  Transaction change;
  change.If(keys.alive(id_), 0).If(keys.member(id_), revision);
  change.Put(keys.member(id_), member).Put(keys.alive(id_), alive, lease_->id());
  ASSIGN_OR_RETURN(const std::optional<int64_t> made, registry_.etcd().Commit(change));
  RETURN_IF_ERROR(registry_.Read().status());
  return made.has_value();
}

absl::Status Membership::Announce(const std::string& address) {
  address_ = address;
  for (absl::Duration end = Uptime() + 3 * kLeaseTtl; Uptime() < end;) {
    const absl::StatusOr<ViewHandle> view = registry_.Read();
    const absl::StatusOr<bool> done = view.ok() ? TryAnnounce(**view) : view.status();
    if (done.value_or(false)) return absl::OkStatus();
    if (!done.ok() && !absl::IsUnavailable(done.status())) return done.status();
    if (!done.ok()) end = Uptime() + 3 * kLeaseTtl;
    absl::SleepFor(absl::Milliseconds(50));
  }
  if (!registry_.view()->IsAlive(id_)) {
    return absl::FailedPreconditionError(absl::StrCat("another server is running as ", address_,
                                                      "; give each an --advertise of its own"));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the server at ", registry_.view()->AddressOf(id_),
                   " is running on a copy of this data directory; give each server its own"));
}

absl::Status Membership::SayLeaving() {
  const ViewHandle view = registry_.view();
  if (lease_ == nullptr || !registry_.etcd().reachable()) return absl::OkStatus();
  state::Alive alive;
  alive.set_incarnation(incarnation_);
  alive.set_leaving(true);
  const std::string key = registry_.keys().alive(id_);
  const Transaction change =
      Transaction().If(key, view->RevisionOf(id_)).Put(key, alive, lease_->id());
  RETURN_IF_ERROR(registry_.etcd().Commit(change).status());
  return registry_.Read().status();
}

absl::Status Membership::Renew() {
  const ViewHandle view = registry_.view();
  if (view->IsAlive(id_) || !registry_.etcd().reachable()) return absl::OkStatus();
  spdlog::warn("its lease in etcd has ended; taking another");
  return TryAnnounce(*view).status();
}

}  // namespace embedserve::server
