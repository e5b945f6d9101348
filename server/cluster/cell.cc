#include "server/cluster/cell.h"

#include <utility>

#include "proto/random_id.h"
#include "proto/status.h"
#include "server/rpc/pollers.h"

namespace embedserve::server {

v1::WriteId FreshWriteId(uint64_t epoch) {
  static const uint64_t client = RandomId();
  static std::atomic<uint64_t> writes = 0;
  v1::WriteId id;
  id.set_client(client);
  id.set_sequence(++writes);
  id.set_epoch(epoch);
  id.set_first_attempt(true);
  return id;
}

Cell::Cell(int index, const EngineOptions& options)
    : index_(index),
      ranks_(options.reads.max_queue_bytes, options.shards.request_budget(),
             "if the step was committed before, some cells may have applied it, so stage it again "
             "and commit it under the same write_id") {}

absl::StatusOr<CellHandle> Cell::Open(int index, EngineOptions options) {
  CellHandle cell(new Cell(index, options));
  options.storage.replication = cell.get();
  options.storage.on_restore = [&ranks = cell->ranks_] { ranks.Clear(Restored()); };
  ASSIGN_OR_RETURN(cell->engine_, Engine::Open(options.shards, options.reads, options.storage));
  cell->engine_->before_delay = Pollers::StepAside;
  cell->replica_.emplace(*cell->engine_);
  return cell;
}

std::shared_ptr<Primary> Cell::primary() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return primary_;
}

bool Cell::TryLead(Peers& peers, int64_t term, const std::function<void()>& on_change,
                   absl::FunctionRef<void(Primary&)> aim) {
  replica_->AcceptFrom(Replica::kNoTerm);
  if (!replica_->changing().TryLock()) return false;
  const bool leads = engine_->store().writer().TryBetweenRecords([&] {
    auto primary = std::make_shared<Primary>(*engine_, peers, index_, term, on_change);
    aim(*primary);
    const absl::MutexLock lock(&mutex_);
    primary_ = std::move(primary);
  });
  replica_->changing().Unlock();
  return leads;
}

void Cell::Resign() {
  mutex_.Lock();
  const std::shared_ptr<Primary> primary = std::exchange(primary_, nullptr);
  mutex_.Unlock();
  if (primary == nullptr) return;
  primary->End();
  hold_.Drop();
  ranks_.Clear(NotPrimary(index_));
  engine_->staging().Clear(NotPrimary(index_));
}

absl::Status Cell::health() const {
  RETURN_IF_ERROR(engine_->catalog().failure());
  return engine_->store().health();
}

std::string Cell::problem() const {
  absl::Status status = health();
  status.Update(restore_failure());
  const std::shared_ptr<Primary> leader = primary();
  return status.ok() && leader != nullptr ? leader->problem() : std::string(status.message());
}

absl::Status Cell::restore_failure() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return restore_failure_;
}

void Cell::set_restore_failure(absl::Status failure) {
  const absl::MutexLock lock(&mutex_);
  restore_failure_ = std::move(failure);
}

absl::Status Cell::Admit(const Mutation& mutation) {
  const std::shared_ptr<Primary> leader = primary();
  if (leader == nullptr) return NotPrimary(index_);
  RETURN_IF_ERROR(leader->Admit());
  return hold_.Admit(mutation);
}

void Cell::Logged(const Mutation& mutation, const Record& record, Mark after) {
  hold_.Note(mutation);
  if (const std::shared_ptr<Primary> leader = primary()) leader->Logged(record, after);
}

absl::Status Cell::Confirm() {
  const std::shared_ptr<Primary> leader = primary();
  return leader == nullptr ? NotPrimary(index_) : leader->Confirm();
}

void Cell::Rewritten(Mark after) {
  if (const std::shared_ptr<Primary> leader = primary()) leader->Rewritten(after);
}

}  // namespace embedserve::server
