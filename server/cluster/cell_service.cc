#include "server/cluster/cell_service.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "proto/placement.h"
#include "server/cluster/cell_reads.h"
#include "server/cluster/orders.h"
#include "server/cluster/steps.h"
#include "server/rpc/answer.h"
#include "server/storage/shutdown.h"
#include "server/tables/hashed/erase.h"
#include "server/tables/reweigh.h"
#include "server/tables/upsert.h"

namespace embedserve::server {
namespace {

// The answers to one message, which go back together.
class Replies {
 public:
  Replies(Node& node, CallHandle call, int count, Call::Then then)
      : node_(node), call_(std::move(call)), answers_(count), then_(std::move(then)) {
    ++node_.cell_calls;
  }

  void Set(int index, WireMessage answer) {
    answers_[index] = std::move(answer);
    if (++done_ < std::ssize(answers_)) return;
    WireMessage response;
    for (WireMessage& each : answers_) {
      response.AddMessage(v1::CallCellsResponse::kAnswersFieldNumber, std::move(each));
    }
    call_->Send(std::move(response), std::move(then_));
    --node_.cell_calls;
  }

  void Fail(int index, const absl::Status& status, bool outdated = false) {
    call_->NoteFailure(status);
    v1::CellAnswer answer;
    answer.set_code(status.raw_code());
    answer.set_message(std::string(status.message()));
    answer.set_outdated(outdated);
    Set(index, Encode(answer));
  }

 private:
  Node& node_;
  const CallHandle call_;
  std::vector<WireMessage> answers_;
  std::atomic<int> done_ = 0;
  Call::Then then_;
};

// One call's stay in a cell. It is checked as it begins, and again before its answer leaves.
struct Visit {
  absl::Status Check() const {
    if (primary != nullptr) RETURN_IF_ERROR(primary->Check());
    if (primary == nullptr && cell->replica().lag() > node.options().max_lag) {
      return absl::UnavailableError(
          absl::StrCat("its copy of cell ", cell->index(), " is more than --max_lag behind"));
    }
    if (Outdated()) return absl::AbortedError("the tables have been restored from a snapshot");
    if (!epoch || cell->engine().store().epoch() == *epoch) return absl::OkStatus();
    if (const absl::Status failure = cell->restore_failure(); !failure.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cell ", cell->index(), " has failed to restore the snapshot: ", failure.message()));
    }
    return absl::UnavailableError(absl::StrCat("cell ", cell->index(), " is being restored"));
  }

  bool Outdated() const { return epoch && cell->engine().store().epoch() > *epoch; }

  // To a follower, a table that has just been made is not missing but late.
  absl::Status Explain(const absl::Status& failure) const {
    if (primary != nullptr || !absl::IsNotFound(failure)) return failure;
    const ViewHandle view = node.registry().view();
    for (const auto& [name, table] : view->tables) {
      if (!HasShareIn(table.value, cell->index())) continue;
      if (cell->engine().catalog().Find(ShareName(table.value)).ok()) continue;
      return absl::UnavailableError(absl::StrCat("table ", Quoted(name), " has not reached it"));
    }
    return failure;
  }

  Node& node;
  CellHandle cell;
  std::shared_ptr<Primary> primary;  // Null on a follower.
  std::optional<uint64_t> epoch;
};

// `field` is where a response goes in the answer, or 0 if it is given a whole answer.
Answer AnswerOf(const std::shared_ptr<const Visit>& visit, const CallHandle& call,
                const std::shared_ptr<Replies>& replies, int index, int field) {
  const auto fail = [visit, replies, index](Call& /*call*/, const absl::Status& failure) {
    absl::Status status = visit->Check();
    status.Update(visit->Explain(failure));
    replies->Fail(index, status, visit->Outdated());
  };
  const auto send = [visit, replies, index, field](Call& /*call*/, WireMessage response) {
    const absl::Status status = visit->Check();
    if (!status.ok()) return replies->Fail(index, status, visit->Outdated());
    if (field == 0) return replies->Set(index, std::move(response));
    WireMessage answer;
    answer.AddMessage(field, std::move(response));
    replies->Set(index, std::move(answer));
  };
  return {visit->cell->engine(), call, send, fail};
}

void ServeChange(const Visit& visit, const Shared<v1::CellCall>& call,
                 const Shared<peer::Order>& order, const Answer& answer) {
  switch (call->call_case()) {
    case v1::CellCall::kPush:
      return QueuePush({call, &call->push()}, answer);
    case v1::CellCall::kUpsert:
      return Queue<Upsert, v1::BatchUpsertRequest>({call, &call->upsert()}, answer);
    case v1::CellCall::kErase:
      return Queue<Erase, v1::EraseRequest>({call, &call->erase()}, answer);
    case v1::CellCall::kReweigh:
      return Queue<Reweigh, v1::SetSamplingWeightsRequest>({call, &call->reweigh()}, answer);
    case v1::CellCall::kNote:
      return NotePiece(visit.node, *visit.cell, call->note(), answer);
    case v1::CellCall::kCommit:
      return LeadCommit(visit.node, visit.cell, {call, &call->commit()}, answer);
    case v1::CellCall::kMeasure:
      return LeadMeasure(visit.node, visit.cell, call->measure(), answer);
    case v1::CellCall::kOrder:
      return answer.With(Obey(*order, *visit.cell));
    default:
      return answer.Fail(Invalid("the call is of a kind that this server lacks"));
  }
}

absl::Status Start(Node& node, const Shared<v1::CallCellsRequest>& request, int index,
                   const CallHandle& stream, const std::shared_ptr<Replies>& replies) {
  const Shared<v1::CellCall> call(request, &request->calls(index));
  const auto order = call->has_order() ? std::make_shared<peer::Order>() : nullptr;
  if (order != nullptr && !order->ParseFromString(call->order())) return Invalid("a damaged order");
  const bool reads = IsRead(*call);
  if (!reads) RETURN_IF_ERROR(stream->Require(order != nullptr ? Role::kAdmin : Role::kWrite));
  if (node.closing()) return ShuttingDown();

  const auto visit = std::make_shared<Visit>(node, node.cell(call->cell()));
  if (visit->cell == nullptr) return NotPrimary(call->cell());
  visit->primary = visit->cell->primary();
  const bool may_follow = request->may_lag() && !node.options().follows.empty() &&
                          (reads || (order != nullptr && order->has_describe()));
  if (visit->primary == nullptr && !may_follow) return NotPrimary(call->cell());
  // After a restore that has failed, another must be possible.
  const bool checks = order != nullptr && order->save().stage() == peer::Order::Save::CHECK;
  if (!checks) visit->epoch = request->epoch();

  constexpr int kAnswerOffset =
      int{v1::CellAnswer::kPushFieldNumber} - int{v1::CellCall::kPushFieldNumber};
  Answer answer =
      AnswerOf(visit, stream, replies, index, reads ? 0 : call->call_case() + kAnswerOffset);
  if (const absl::Status status = visit->Check(); !status.ok()) {
    answer.Fail(status);
  } else if (reads) {
    ServeCellRead(call, answer);
  } else {
    // Never on this thread: a write waits for other servers, whose calls need it.
    node.writes.Submit([visit, call, order, answer = std::move(answer)] {
      ServeChange(*visit, call, order, answer);
    });
  }
  return absl::OkStatus();
}

void CountByKind(Call& stream, const v1::CellCall& first) {
  if (first.has_lookup()) stream.CountAs(metrics::Method::Of<v1::LookupRequest>());
  if (first.has_push()) stream.CountAs(metrics::Method::Of<v1::PushRequest>());
  if (first.has_upsert()) stream.CountAs(metrics::Method::Of<v1::UpsertRequest>());
  if (first.has_sample()) stream.CountAs(metrics::Method::Of<v1::SampleRequest>());
  if (first.has_commit()) stream.CountAs(metrics::Method::Of<v1::CommitStepRequest>());
}

void Serve(Node& node, OpenStreams& streams, const CallHandle& handle) {
  streams.ReceiveNext(handle, absl::OkStatus(), [&node, &streams, &stream = *handle] {
    const Shared<v1::CallCellsRequest> request = Parse<v1::CallCellsRequest>(stream);
    if (request == nullptr) return;
    const int count = request->calls_size();
    if (count < 1 || count > 4 * kMaxCells)
      return stream.Finish(Invalid("it has ", count, " calls"));
    CountByKind(stream, request->calls(0));
    // A write must not give way here, as other cells may have applied their parts of it.
    if (!std::ranges::all_of(request->calls(), IsRead)) stream.WaiveTimeout();
    const CallHandle call = stream.shared_from_this();
    const auto replies =
        std::make_shared<Replies>(node, call, count, [&node, &streams, &stream](bool sent) {
          if (sent) Serve(node, streams, stream.shared_from_this());
        });
    for (int index = 0; index < count; ++index) {
      const absl::Status status = Start(node, request, index, call, replies);
      if (!status.ok()) replies->Fail(index, status);
    }
  });
}

}  // namespace

Service CellService(Node& node, OpenStreams& streams) {
  const auto call_cells = [&node, &streams](const CallHandle& call) {
    streams.Add(call);
    Serve(node, streams, call);
  };
  return {v1::CellCall::descriptor()->file()->service(0), {{"CallCells", call_cells}}};
}

}  // namespace embedserve::server
