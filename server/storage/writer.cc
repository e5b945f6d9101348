#include "server/storage/writer.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/storage/records.h"

namespace embedserve::server {

namespace {

constexpr std::array<absl::string_view, 3> kDurabilityNames = {"fsync", "process", "snapshot"};

// One for the process, so that idle memory does not grow with the number of stores.
const kernels::MemoryPool& RecordPool(const Shards& shards) {
  static const kernels::MemoryPool pool(
      kernels::cpu::MapMemory,
      /*idle_limit=*/std::min<int64_t>(64 << 20, shards.request_budget()->limit() / 16));
  return pool;
}

int64_t CostOf(const Mutation& mutation) {
  constexpr int64_t kLeastCost = 2048;
  int64_t cost = kLeastCost;
  for (const google::protobuf::Message* request : mutation.requests()) {
    cost += static_cast<int64_t>(request->ByteSizeLong());
  }
  return cost;
}

}  // namespace

bool AbslParseFlag(absl::string_view text, Durability* durability, std::string* error) {
  const auto found = std::ranges::find(kDurabilityNames, text);
  if (found == kDurabilityNames.end()) {
    *error = "give fsync, process or snapshot";
    return false;
  }
  *durability = static_cast<Durability>(found - kDurabilityNames.begin());
  return true;
}

std::string AbslUnparseFlag(Durability durability) {
  return std::string(kDurabilityNames[static_cast<size_t>(durability)]);
}

Writer::Writer(Catalog& catalog, Ledger& ledger)
    : catalog_(catalog),
      ledger_(ledger),
      lanes_(catalog.shards()),
      records_(RecordPool(catalog.shards())) {}

void Writer::Start(Log& log, Durability durability, Mark mark, Replication* replication) {
  log_ = &log;
  mark_ = mark;
  replication_ = replication;
  durability_ = durability;
}

absl::Status Writer::Run(Mutation& mutation) {
  Mutation* const only = &mutation;
  absl::Status status;
  Run({&only, 1}, {&status, 1});
  return status;
}

void Writer::Run(std::span<Mutation* const> mutations, std::span<absl::Status> statuses) {
  std::vector<Write> writes;
  writes.reserve(mutations.size());
  for (size_t i = 0; i < mutations.size(); ++i) {
    writes.push_back({mutations[i], &statuses[i], CostOf(*mutations[i])});
    if (durability_ != Durability::kSnapshot)
      writes.back().record = Encode(*mutations[i], records_);
  }
  for (std::span<Write> rest = writes; !rest.empty();) rest = RunGroup(rest);
}

absl::Status Writer::Follow(Mutation& mutation, std::span<const std::byte> payload) {
  const auto copy = [&](std::byte* out) { std::ranges::copy(payload, out); };
  absl::Status status;
  Write write{&mutation, &status, CostOf(mutation), Record::Make(payload.size(), records_, copy)};
  write.followed = true;
  RunGroup({&write, 1});
  return status;
}

std::span<Writer::Write> Writer::RunGroup(std::span<Write> writes) {
  ordering_.Lock();
  const bool alone = writes.front().mutation->Alone();
  if (alone) applying_.Lock();
  size_t count = 0;
  do {
    *writes[count].status = Order(writes[count]);
  } while (++count < writes.size() && !alone && !writes[count].mutation->Alone());
  const bool own = !writes.front().followed;
  const absl::Status synced =
      own && durability_ == Durability::kFsync ? log_->Sync() : absl::OkStatus();
  const absl::Status confirmed =
      own && replication_ != nullptr ? replication_->Confirm() : absl::OkStatus();
  if (!alone) {
    applying_.Lock();
    ordering_.Unlock();
  }
  for (const Write& write : writes.first(count)) {
    write.status->Update(synced);
    if (write.status->ok()) *write.status = Apply(write);
    write.status->Update(confirmed);
  }
  applying_.Unlock();
  if (alone) ordering_.Unlock();
  return writes.subspan(count);
}

// Whether a caller's write is to be logged. If it has been before, it is marked as repeated.
absl::Status Writer::Admit(Write& write) {
  const Mutation& mutation = *write.mutation;
  if (replication_ != nullptr) RETURN_IF_ERROR(replication_->Admit(mutation));
  for (const v1::WriteId* id : mutation.ids()) {
    ASSIGN_OR_RETURN(const std::optional<int64_t> applied, ledger_.Recall(*id));
    if (applied) write.repeated = id;
  }
  return write.repeated != nullptr ? absl::OkStatus() : mutation.CheckDevices(catalog_);
}

absl::Status Writer::Order(Write& write) {
  Mutation& mutation = *write.mutation;
  const bool fresh = log_ != nullptr && !write.followed;
  if (log_ != nullptr) RETURN_IF_ERROR(log_->health());
  RETURN_IF_ERROR(catalog_.failure());
  if (fresh) RETURN_IF_ERROR(Admit(write));
  if (write.repeated != nullptr) return absl::OkStatus();
  if (mutation.still_wanted) RETURN_IF_ERROR(mutation.still_wanted());
  RETURN_IF_ERROR(catalog_.available());
  RETURN_IF_ERROR(write.record.status());
  ASSIGN_OR_RETURN(write.lanes, lanes_.Take());
  RETURN_IF_ERROR(mutation.Reserve(catalog_, *write.lanes));
  if (fresh) mutation.unix_micros = absl::ToUnixMicros(absl::Now());
  if (!write.record->empty()) {
    write.record->unix_micros = mutation.unix_micros;
    RETURN_IF_ERROR(log_->Append(*write.record, durability_ == Durability::kFsync));
    mark_ = mark_.After(write.record->payload(), mutation.unix_micros);
    if (replication_ != nullptr) replication_->Logged(mutation, *write.record, mark_);
  }
  mutation.TakeTurn();
  for (const v1::WriteId* id : mutation.ids()) ledger_.Note(*id, 0);
  cost_ += write.cost + mutation.discarded_bytes();
  return absl::OkStatus();
}

absl::Status Writer::Apply(const Write& write) {
  Mutation& mutation = *write.mutation;
  RETURN_IF_ERROR(catalog_.failure());
  if (write.repeated != nullptr) {
    mutation.saturated = ledger_.Recall(*write.repeated).value_or(0).value_or(0);
    return absl::OkStatus();
  }
  absl::Status status = Resolve(write);
  {
    const absl::MutexLock lock(&catalog_.contents());
    if (status.ok()) status = mutation.Apply(catalog_, *write.lanes);
    if (!status.ok()) {
      // The tables no longer match the log. Only a restart, which replays it, mends that.
      catalog_.Fail(status);
      if (log_ != nullptr) log_->Fail(catalog_.failure());
    }
  }
  for (const v1::WriteId* id : mutation.ids()) ledger_.Note(*id, mutation.saturated);
  return catalog_.failure();
}

absl::Status Writer::Resolve(const Write& write) {
  if (resolving_.size() == 0) {
    ASSIGN_OR_RETURN(resolving_, Lanes::Open(catalog_.shards()));
  }
  RETURN_IF_ERROR(write.mutation->Resolve(catalog_, resolving_));
  if (snapshot_ != nullptr) snapshot_->Preserve(*write.mutation, resolving_);
  return absl::OkStatus();
}

absl::Status Writer::Pause(absl::FunctionRef<absl::Status()> work) {
  const absl::MutexLock ordering(&ordering_);
  const absl::MutexLock applying(&applying_);
  return work();
}

bool Writer::TryBetweenRecords(absl::FunctionRef<void()> work) {
  if (!ordering_.TryLock()) return false;
  work();
  ordering_.Unlock();
  return true;
}

Mark Writer::End() {
  const absl::MutexLock ordering(&ordering_);
  return mark_;
}

void Writer::Rewrite(Mark mark) {
  mark_ = mark;
  if (replication_ != nullptr) replication_->Rewritten(mark);
}

}  // namespace embedserve::server
