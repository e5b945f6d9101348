#include "server/cluster/orders.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "proto/placement.h"
#include "proto/status.h"
#include "server/tables/lifecycle.h"
#include "server/tables/push.h"
#include "server/tables/quantize.h"

namespace embedserve::server {
namespace {

using peer::Order;
using peer::Outcome;

template <class Work, class Request>
absl::StatusOr<Outcome> Apply(const Request& request, Engine& engine) {
  ASSIGN_OR_RETURN(const auto work, Work::Prepare(request, engine.catalog()));
  RETURN_IF_ERROR(engine.Run(*work));
  return Outcome();
}

absl::StatusOr<Outcome> Describe(const Order::Describe& order, const Catalog& catalog) {
  Outcome outcome;
  for (const std::string& name : order.shares()) {
    ASSIGN_OR_RETURN(const TableHandle table, catalog.Find(name));
    Outcome::Share& share = *outcome.add_shares();
    const absl::ReaderMutexLock lock(&catalog.contents());
    *share.mutable_info() = table->Describe(catalog.shards());
    share.set_written(table->progress.written);
  }
  return outcome;
}

absl::StatusOr<std::vector<Share>> Gather(const Order::Step& step, Engine& engine) {
  const auto settings = std::make_shared<v1::CommitStepRequest>(step.ranks(0).vote());
  std::vector<Share> shares;
  for (const Order::Step::Rank& rank : step.ranks()) {
    Share& share = shares.emplace_back();
    share.commit =
        shares.size() == 1 ? settings : std::make_shared<v1::CommitStepRequest>(rank.vote());
    for (const int index : rank.pieces()) {
      auto piece =
          engine.staging().Find(settings->step_id(), rank.vote().rank().rank(), index, absl::Now());
      if (piece == nullptr) return absl::DataLossError("a piece of the step is not staged");
      share.pieces.push_back(std::move(piece));
    }
    for (const auto& piece : share.pieces) {
      for (const Feature& feature : piece->features()) {
        const std::string& name = feature.table->definition().name();
        const auto& rates = step.ranks(0).vote().learning_rates();
        const auto rate = rates.find(std::string(TableOfShare(name)));
        if (rate != rates.end()) (*settings->mutable_learning_rates())[name] = rate->second;
      }
    }
  }
  return shares;
}

absl::Status CheckTables(std::span<const Share> shares, const Catalog& catalog) {
  for (const Share& share : shares) {
    for (const auto& piece : share.pieces) {
      for (const Feature& feature : piece->features()) {
        RETURN_IF_ERROR(catalog.CheckLive(*feature.table));
        RETURN_IF_ERROR(feature.table->CheckDevices());
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Commit(const Order::Step& step, Cell& cell) {
  const Catalog& catalog = cell.engine().catalog();
  absl::StatusOr<std::vector<Share>> shares = Gather(step, cell.engine());
  if (const absl::Status ready = shares.ok() ? CheckTables(*shares, catalog) : shares.status();
      !ready.ok()) {
    ASSIGN_OR_RETURN(const auto applied, RecallConfirmed(cell, step.ranks(0).vote().write_id()));
    if (applied) return *applied;
    return ready;
  }
  if (step.trial()) return 0;
  ASSIGN_OR_RETURN(const auto push, Push::Prepare(*std::move(shares), catalog));
  RETURN_IF_ERROR(cell.engine().Run(*push));
  return push->saturated;
}

absl::StatusOr<Outcome> TakeStep(const Order::Step& step, Cell& cell) {
  if (step.ranks().empty()) return Invalid("the step has no ranks");
  Outcome outcome;
  if (step.has_norm_type()) {
    ASSIGN_OR_RETURN(const std::vector<Share> shares, Gather(step, cell.engine()));
    ASSIGN_OR_RETURN(const double norm, cell.engine().Norm(shares, step.norm_type()));
    outcome.set_norm(norm);
    return outcome;
  }
  ASSIGN_OR_RETURN(const int64_t saturated, Commit(step, cell));
  if (!step.trial()) cell.engine().staging().Discard(step.ranks(0).vote().step_id());
  outcome.set_saturated(saturated);
  return outcome;
}

absl::StatusOr<Outcome> HoldWrites(const Order::Save& order, Cell& cell) {
  Outcome outcome;
  Store& store = cell.engine().store();
  if (order.first()) {
    cell.hold().Begin(order.generation());
    RETURN_IF_ERROR(store.writer().Pause(absl::OkStatus));  // For those that were let in before.
    for (v1::WriteId& id : cell.hold().OpenWrites()) *outcome.add_writes() = std::move(id);
    return outcome;
  }
  RETURN_IF_ERROR(cell.hold().Allow(order.generation(), order.writes()));
  for (const v1::WriteId& id : order.writes()) {
    const auto applied = store.Recall(id);
    if (applied.ok() && !*applied) *outcome.add_writes() = id;
  }
  return outcome;
}

absl::StatusOr<Outcome> Cut(int64_t generation, Cell& cell) {
  ++cell.saving;
  const absl::Cleanup saved = [&] { --cell.saving; };
  const std::shared_ptr<Primary> primary = cell.primary();
  if (primary == nullptr) return NotPrimary(cell.index());
  v1::CreateSnapshotRequest request;
  request.set_name(absl::StrCat(generation));
  request.set_overwrite(true);
  Outcome outcome;
  RETURN_IF_ERROR(cell.engine().RunWithStore([&](Store& store) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::CreateSnapshotResponse made,
                     store.CreateSnapshotIf(request, [&] { return cell.hold().End(generation); }));
    *outcome.mutable_snapshot() = made.snapshot();
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(primary->ShareSnapshots());
  return outcome;
}

absl::StatusOr<Outcome> Save(const Order::Save& order, Cell& cell) {
  switch (order.stage()) {
    case Order::Save::HOLD:
      return HoldWrites(order, cell);
    case Order::Save::CUT:
      return Cut(order.generation(), cell);
    case Order::Save::READY:
      cell.engine().PutOffCheckpoint(absl::Minutes(1));
      break;
    case Order::Save::RELEASE:
      cell.hold().End(order.generation()).IgnoreError();
      break;
    case Order::Save::RESTORED:
      RETURN_IF_ERROR(cell.engine().store().writer().Pause([&] { return cell.Confirm(); }));
      break;
    default:
      RETURN_IF_ERROR(Prefixed(cell.engine().store().CheckRestore(absl::StrCat(order.generation())),
                               "cell ", cell.index(), ": "));
  }
  return Outcome();
}

}  // namespace

// The ledger has a write from the moment it is logged, and a pause waits for the rest.
absl::StatusOr<std::optional<int64_t>> RecallConfirmed(Cell& cell, const v1::WriteId& id) {
  Store& store = cell.engine().store();
  ASSIGN_OR_RETURN(const std::optional<int64_t> logged, store.Recall(id));
  if (!logged) return logged;
  RETURN_IF_ERROR(store.writer().Pause(absl::OkStatus));
  return store.Recall(id);
}

absl::StatusOr<Outcome> Obey(const Order& order, Cell& cell) {
  switch (order.kind_case()) {
    case Order::kCreate:
      return Apply<CreateTable>(order.create(), cell.engine());
    case Order::kDrop:
      return Apply<DropTable>(order.drop(), cell.engine());
    case Order::kQuantize:
      return Apply<QuantizeTable>(order.quantize(), cell.engine());
    case Order::kDescribe:
      return Describe(order.describe(), cell.engine().catalog());
    case Order::kStep:
      return TakeStep(order.step(), cell);
    case Order::kSave:
      return Save(order.save(), cell);
    default:
      return Invalid("the order is of a kind that this server lacks");
  }
}

}  // namespace embedserve::server
