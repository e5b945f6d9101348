#include "tests/fuzz/small_server.h"

#include <sys/prctl.h>

#include <algorithm>

#include "proto/status.h"
#include "server/tables/hashed/erase.h"
#include "server/tables/lifecycle.h"
#include "server/tables/lookup.h"
#include "server/tables/push.h"
#include "server/tables/quantize.h"
#include "server/tables/reweigh.h"
#include "server/tables/sample.h"
#include "server/tables/scan.h"
#include "server/tables/upsert.h"
#include "tests/fuzz/fuzzer.h"

namespace embedserve::fuzz {

using server::Staging;

// The linker puts this in place of kernels::cpu::ChargeHost, to stand in for a machine with little
// memory. A valid input may ask for gigabytes, and recovery obeys no budget.
absl::StatusOr<kernels::Charge> ChargeLittle(kernels::Budget& budget,
                                             int64_t bytes) asm("__wrap_" CHARGE_HOST);
absl::StatusOr<kernels::Charge> ChargeLittle(kernels::Budget& budget, int64_t bytes) {
  constexpr int64_t kMostBytes = 256 << 10;
  if (bytes > kMostBytes) return Exhausted("the machine is small");
  return budget.Take(bytes);
}

absl::StatusOr<std::unique_ptr<SmallServer>> SmallServer::Open(server::MemoryFileSystem& files) {
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // Clearing huge pages would take most of the time.
  ASSIGN_OR_RETURN(auto tables, server::StoredTables::Open(files, "cpu,cpu"));
  return std::unique_ptr<SmallServer>(new SmallServer(std::move(tables)));
}

void SmallServer::CheckRecovery(std::unique_ptr<SmallServer> server,
                                server::MemoryFileSystem& files) {
  if (server->IsLarge() || !server->HasTables()) return;
  const std::string state = server->State();
  server.reset();
  const auto recovered = server::StoredTables::Open(files, "cpu");
  if (absl::IsResourceExhausted(recovered.status())) return;  // One shard needs larger pieces.
  CheckOk(recovered.status());
  CheckSame(state, (*recovered)->State(), "a restart gives the same tables");
}

bool SmallServer::IsLarge() const {
  return std::ranges::any_of(tables_->catalog().List(), [](const server::TableHandle& table) {
    return table->size() > 200 || table->size() * table->dim() > 20'000;
  });
}

absl::Status SmallServer::Serve(const RequestsInput& requests) {
  for (const Request& request : requests.requests()) RETURN_IF_ERROR(Serve(request));
  return absl::OkStatus();
}

absl::Status SmallServer::Serve(const Request& request) {
  absl::Status status = Dispatch(request);
  tables_->store().Tidy();
  CheckOk(tables_->catalog().failure());
  if (absl::IsInternal(status) || absl::IsUnknown(status)) CheckOk(status);
  Check(status.message().size() < 8000, "an error fits into gRPC's metadata");
  return status;
}

absl::Status SmallServer::Dispatch(const Request& request) {
  server::Store& store = tables_->store();
  switch (request.kind_case()) {
    case Request::kCreateTable:
      return Run<server::CreateTable>(request.create_table());
    case Request::kDropTable:
      return Run<server::DropTable>(request.drop_table());
    case Request::kQuantizeTable:
      return Run<server::QuantizeTable>(request.quantize_table());
    case Request::kUpsert:
      return Run<server::Upsert>(request.upsert());
    case Request::kBatchUpsert:
      return Run<server::Upsert>(request.batch_upsert());
    case Request::kErase:
      return Run<server::Erase>(request.erase());
    case Request::kImportTable:
      return Import(request.import_table());
    case Request::kScan:
      return Scan(request.scan());
    case Request::kLookup:
      return Run<server::Lookup>(request.lookup());
    case Request::kSetSamplingWeights:
      return Run<server::Reweigh>(request.set_sampling_weights());
    case Request::kSample:
      return Run<server::Sample>(request.sample());
    case Request::kBatchSample:
      return Run<server::BatchSample>(request.batch_sample());
    case Request::kPush:
      return Push(request.push());
    case Request::kCommitStep:
      return Vote(std::make_shared<v1::CommitStepRequest>(request.commit_step()));
    case Request::kMeasureStep: {
      ASSIGN_OR_RETURN(const Staging::Vote vote, Staging::VoteOf(request.measure_step()));
      return Vote(vote, server::NormType(request.measure_step()));
    }
    case Request::kCreateSnapshot:
      return store.CreateSnapshot(request.create_snapshot()).status();
    case Request::kRestoreSnapshot:
      return store.Restore(request.restore_snapshot()).status();
    case Request::kDeleteSnapshot:
      return store.DeleteSnapshot(request.delete_snapshot()).status();
    default:
      return Invalid("no client can send that");
  }
}

template <class Work, class Message>
absl::Status SmallServer::Run(const Message& request) {
  ASSIGN_OR_RETURN(const auto work, Work::Prepare(request, tables_->catalog()));
  return Run(*work);
}

absl::Status SmallServer::Run(server::Read& read) {
  constexpr int64_t kMostBytes = 4 << 20;
  if (read.bytes() > kMostBytes) return Exhausted("the request is too large");
  ASSIGN_OR_RETURN(server::Lanes lanes, server::Lanes::Open(tables_->catalog().shards()));
  server::Read* const only = &read;
  absl::Status status;
  server::Reader(tables_->catalog(), std::move(lanes)).Run({&only, 1}, {&status, 1}, [] {});
  return status;
}

absl::Status SmallServer::Run(server::Mutation& mutation) {
  return tables_->store().writer().Run(mutation);
}

absl::Status SmallServer::Scan(const v1::ScanRequest& request) {
  ASSIGN_OR_RETURN(server::Scan scan, server::Scan::Prepare(request, tables_->catalog()));
  while (!scan.done()) RETURN_IF_ERROR(Run(*scan.Next()));
  return absl::OkStatus();
}

absl::Status SmallServer::Push(const v1::PushRequest& request) {
  ASSIGN_OR_RETURN(
      const auto gradients,
      server::Gradients::Parse(std::make_shared<v1::PushRequest>(request), tables_->catalog()));
  if (!request.has_piece()) return Run<server::Push>(gradients);
  return staging_.Add(request.piece(), {gradients}, absl::Now());
}

// It is a measurement if it has a `norm_type`. A rank that is left waiting counts as served.
absl::Status SmallServer::Vote(const Staging::Vote& vote, std::optional<double> norm_type) {
  const auto purpose = norm_type ? Staging::Purpose::kMeasure : Staging::Purpose::kCommit;
  const auto answer = std::make_shared<absl::Status>();
  const auto ballots = staging_.Join(
      purpose, vote, [answer](const auto& outcome) { *answer = outcome.status(); }, absl::Now());
  const auto act = [&]() -> absl::StatusOr<Staging::Outcome> {
    std::vector<server::Share> shares;
    for (const Staging::Ballot& ballot : *ballots) {
      shares.push_back({.commit = ballot.vote});
      for (const auto& piece : ballot.pieces) shares.back().pieces.push_back(piece.gradients);
    }
    const server::Shards& shards = tables_->catalog().shards();
    if (norm_type) {
      ASSIGN_OR_RETURN(const server::Step step, server::Step::Gather(shares, shards));
      RETURN_IF_ERROR(step.Norm(*norm_type, shards.host()).status());
    } else {
      RETURN_IF_ERROR(Run<server::Push>(shares));
    }
    return Staging::Outcome();
  };
  if (ballots) staging_.Settle(purpose, vote->step_id(), act());
  return *answer;
}

// The stream goes on over the requests of this kind, until one fails or commits.
absl::Status SmallServer::Import(const v1::ImportTableRequest& request) {
  auto import = import_ != nullptr ? std::move(import_) : std::make_unique<server::Import>();
  RETURN_IF_ERROR(import->Add(request, tables_->catalog()));
  if (request.commit()) return tables_->store().Adopt(*import);
  import_ = std::move(import);
  return absl::OkStatus();
}

}  // namespace embedserve::fuzz
