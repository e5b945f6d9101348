#include "server/cluster/keeper.h"

#include <spdlog/spdlog.h>

#include <filesystem>
#include <utility>

#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve::server {
namespace {

Path TrashOf(Path folder) { return folder += ".removed"; }

}  // namespace

const char* RoleOf(const View& view, const Cell& cell, MemberId self) {
  const state::Cell& record = view.cells[cell.index()].value;
  const state::Plan::Cell& plan = view.plan->cells(cell.index());
  if (cell.primary() != nullptr) return "primary";
  if (Has(record.backups(), self)) return "backup";
  if (Has(record.followers(), self)) return "follower";
  return IsWanted(plan, self) || record.primary() == self ? "joining" : "leaving";
}

CellHandle Keeper::cell() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return cell_;
}

std::string Keeper::problem() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return problem_;
}

void Keeper::Report(const absl::Status& status) {
  const absl::MutexLock lock(&mutex_);
  const bool is_new = !status.ok() && problem_ != status.message();
  problem_ = std::string(status.message());
  if (is_new) spdlog::error("cell {}: {}", index_, problem_);
}

absl::Status Keeper::Recover() {
  std::error_code ignored;
  std::filesystem::remove_all(TrashOf(folder()), ignored);
  const auto root = PosixFileSystem().Open(folder() / kRootFile, FileSystem::Mode::kRead);
  return absl::IsNotFound(root.status()) ? absl::OkStatus() : Open();
}

absl::Status Keeper::CheckShares(const Cell& cell) const {
  const ViewHandle view = site_.registry.view();
  for (const auto& [name, table] : view->tables) {
    const absl::StatusOr<TableHandle> share = cell.engine().catalog().Find(ShareName(table.value));
    if (!share.ok()) continue;
    const int index = (*share)->definition().share().index();
    if (index < table->cells_size() && table->cells(index) == index_) continue;
    return absl::DataLossError(absl::StrCat(folder().string(), " has the files of another cell"));
  }
  return absl::OkStatus();
}

absl::Status Keeper::Open() {
  EngineOptions options = site_.engines;
  options.storage.folder = folder();
  ASSIGN_OR_RETURN(CellHandle cell, Cell::Open(index_, std::move(options)));
  RETURN_IF_ERROR(CheckShares(*cell));
  const absl::MutexLock lock(&mutex_);
  cell_ = std::move(cell);
  return absl::OkStatus();
}

absl::Status Keeper::Remove() {
  mutex_.Lock();
  CellHandle cell = std::exchange(cell_, nullptr);
  mutex_.Unlock();
  cell->Resign();
  cell->replica().AcceptFrom(Replica::kNoTerm);
  cell->engine().Drain(absl::InfinitePast());
  while (cell.use_count() > 1) absl::SleepFor(kSoon);  // An engine cannot end on its own threads.
  cell.reset();
  RETURN_IF_ERROR(PosixFileSystem().Rename(folder(), TrashOf(folder())));
  RETURN_IF_ERROR(PosixFileSystem().SyncFolder(folder().parent_path()));
  spdlog::info("cell {}: removed its copy, as others have it", index_);
  return Recover();
}

void Keeper::Notice() {
  const ViewHandle view = site_.registry.view();
  const absl::MutexLock lock(&mutex_);
  woken_ = true;
  const bool concerned = cell_ != nullptr || IsWanted(view->plan->cells(index_), site_.self.id());
  if (concerned && !stopping_ && !thread_.joinable()) thread_ = std::jthread([this] { Run(); });
}

void Keeper::Wake() {
  const absl::MutexLock lock(&mutex_);
  woken_ = true;
}

void Keeper::Stop() {
  mutex_.Lock();
  stopping_ = woken_ = true;
  std::jthread thread = std::move(thread_);
  mutex_.Unlock();
  thread = {};
  if (const CellHandle held = cell()) {
    held->Resign();
    held->replica().AcceptFrom(Replica::kNoTerm);
  }
}

void Keeper::Run() {
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    woken_ = false;
    mutex_.Unlock();
    const absl::Duration pause = Step(site_.registry.view());
    mutex_.Lock();
    mutex_.AwaitWithTimeout(absl::Condition(&woken_), pause);
  }
}

absl::Duration Keeper::Step(const ViewHandle& latest) {
  const View& view = *latest;
  const state::Cell& record = view.cells[index_].value;
  const MemberId self = site_.self.id();
  if (intent_ && intent_->basis == BasisOf(view, intent_->record)) return Pursue(*intent_);
  intent_.reset();

  const bool wanted = IsWanted(view.plan->cells(index_), self);
  if (cell() == nullptr) {
    if (!wanted) return absl::InfiniteDuration();
    // An empty copy must never pass for one that has every write.
    Report(IsListed(record, self)
               ? absl::DataLossError(absl::StrCat(folder().string(), " is missing"))
               : Open());
    return cell() == nullptr ? absl::Seconds(1) : absl::ZeroDuration();
  }
  if (!wanted && !IsListed(record, self)) {
    Report(Remove());
    return absl::ZeroDuration();
  }
  const CellHandle held = cell();
  housekeeping_.Step(latest, held);
  const bool leads = record.primary() == self && record.incarnation() == site_.self.incarnation();
  return leads ? Lead(view, *held) : Follow(view, *held);
}

Keeper::Basis Keeper::BasisOf(const View& view, const state::Cell& record) const {
  return {view.cells[index_].revision, view.plan.revision, view.RevisionOf(record.primary())};
}

void Keeper::Intend(const View& view, state::Cell record) {
  const Basis basis = BasisOf(view, record);
  intent_ = {std::move(record), basis};
}

absl::Duration Keeper::Pursue(const Intent& intent) {
  const Keys& keys = site_.registry.keys();
  Transaction change;
  change.If(keys.cell(index_), intent.basis[0]).If(keys.plan(), intent.basis[1]);
  change.If(keys.alive(intent.record.primary()), intent.basis[2]);
  change.Put(keys.cell(index_), intent.record);
  const bool known = site_.registry.etcd().Commit(change).ok() && site_.registry.Read().ok();
  return known ? absl::ZeroDuration() : kLater;
}

// A data directory that has been put back from an earlier time is still listed, but lacks writes.
absl::Status Keeper::CheckProgress(Cell& cell) const {
  Registry& registry = site_.registry;
  ASSIGN_OR_RETURN(const etcd::RangeResponse noted,
                   registry.etcd().Read(registry.keys().reached(index_)));
  format::Mark reached;
  if (noted.entries().empty() || !reached.ParseFromString(noted.entries(0).value()))
    return absl::OkStatus();
  const uint64_t position = cell.engine().store().writer().End().position;
  if (position >= reached.position()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("this copy is ", reached.position() - position,
                   " writes older than the cell has been, so it does not take over"));
}

// A backup that differs in what was not acknowledged is soon dropped, and catches up.
void Keeper::Claim(const View& view) {
  state::Cell record = view.cells[index_].value;
  record.set_term(record.term() + 1);
  record.set_primary(site_.self.id());
  record.set_incarnation(site_.self.incarnation());
  record.clear_backups();
  for (const MemberId member : view.cells[index_]->backups()) {
    if (member != site_.self.id() && view.IsStaying(member)) record.add_backups(member);
  }
  Intend(view, std::move(record));
}

absl::Duration Keeper::Follow(const View& view, Cell& cell) {
  const state::Cell& record = view.cells[index_].value;
  const MemberId self = site_.self.id();
  if (cell.primary() != nullptr) spdlog::warn("cell {}: another server has taken over", index_);
  cell.Resign();
  if (site_.leaving) {
    cell.replica().AcceptFrom(Replica::kNoTerm);
    return kLater;
  }
  const auto& planned = view.plan->cells(index_).members();
  const bool eligible = record.primary() == 0 ? !planned.empty() && planned[0] == self
                                              : IsListed(record, self) && !view.IsServed(index_);
  if (!eligible || !view.IsAlive(self) || !site_.registry.etcd().reachable() ||
      !cell.health().ok() || !cell.engine().catalog().available().ok()) {
    unserved_since_.reset();
    Report(absl::OkStatus());
    cell.replica().AcceptFrom(record.term());
    return kLater;
  }
  cell.replica().AcceptFrom(record.term() + 1);
  if (!unserved_since_) unserved_since_ = Uptime();
  if (Has(record.backups(), self) && cell.replica().IsBound()) return 10 * kSoon;
  // A primary that has started again lets a backup go first: its own disk may have lost writes.
  const auto runs = [&](MemberId member) { return view.IsStaying(member); };
  if (record.primary() == self && std::ranges::any_of(record.backups(), runs) &&
      Uptime() < *unserved_since_ + 2 * kPromise) {
    return kLater;
  }
  const absl::Status whole = CheckProgress(cell);
  if (!absl::IsUnavailable(whole)) Report(whole);
  if (!whole.ok()) return 5 * kLater;
  unserved_since_.reset();
  Claim(view);
  return absl::ZeroDuration();
}

}  // namespace embedserve::server
