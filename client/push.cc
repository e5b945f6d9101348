// Pushes and steps.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "client/pieces.h"
#include "proto/random_id.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve {
namespace {

// Pieces are flat, so a shape that the server might refuse has to be noticed here.
bool Fit(const ArrayView& gradients, std::span<const int> dims, const std::vector<Piece>& pieces) {
  if (pieces.empty() || pieces.back().values.end != gradients.size()) return false;
  return gradients.shape().size() < 2 ||
         std::ranges::all_of(dims, [&](int dim) { return dim == gradients.shape().back(); });
}

int64_t Bytes(const ArrayView& view) { return view.size() * ElementSize(view.dtype()); }

// Through shared memory a push goes whole, unless `select` could multiply the server's work.
bool GoesInPieces(const PushRequest& push, ClientState& state, Deadline& deadline) {
  if (Bytes(push.gradients) + Bytes(push.batch.ids) <= state.piece_bytes()) return false;
  if (push.batch.select.present()) return true;
  Lease lease = state.shared.Take(InputBytes(push.batch, push.gradients, nullptr), deadline);
  if (lease.buffer() == nullptr) return true;
  std::move(lease).End(absl::OkStatus());  // SendPush takes it again.
  return false;
}

// One attempt at the push, or at `piece` of it if that is not null.
absl::Status SendPush(ClientState& state, const PushRequest& push, const Piece* piece,
                      const v1::PushRequest& header, Deadline& deadline,
                      v1::ExchangeResponse& reply) {
  const auto send = [&](const SharedBuffer* inputs) {
    return state.Call({.sending = Method::kAttempt}, EncodePush(push, {piece, inputs}, header),
                      deadline, reply);
  };
  Lease lease = state.shared.Take(InputBytes(push.batch, push.gradients, piece), deadline);
  absl::Status status = send(lease.buffer());
  std::move(lease).End(status);
  return !status.ok() && status == UnknownBuffer() ? send(nullptr) : status;
}

absl::StatusOr<WriteResult> SendWhole(ClientState& state, const PushRequest& push,
                                      Deadline& deadline) {
  v1::PushRequest header;
  if (push.learning_rate) header.set_learning_rate(*push.learning_rate);
  v1::ExchangeResponse reply;
  RETURN_IF_ERROR(state.Write("Push", deadline, [&](const v1::WriteId& id) {
    *header.mutable_write_id() = id;
    return SendPush(state, push, nullptr, header, deadline, reply);
  }));
  return WriteResult{reply.push().saturated()};
}

// Stages one rank's pushes, and then meets the other ranks.
class StagedStep {
 public:
  StagedStep(ClientState& state, const StepRequest& request, Deadline& deadline)
      : state_(state),
        request_(request),
        deadline_(deadline),
        id_(request.step_id ? *request.step_id : RandomId()),
        staged_(request.staged) {}

  // One attempt, which fills in the step's fields of `vote`.
  template <class Vote>
  absl::Status Meet(absl::string_view method, Vote& vote, google::protobuf::Message& reply) {
    const auto send = [&]() -> absl::Status {
      if (!staged_) RETURN_IF_ERROR(Stage());
      Describe(vote);
      return state_.Call({method, Method::kAttempt}, Encode(vote), deadline_, reply);
    };
    absl::Status status = send();
    // Pieces expire, and are lost with their server. A cluster has many that may go in turn.
    for (int left = state_.routes() ? 8 : 1;
         left > 0 && staged_ && absl::IsFailedPrecondition(status); --left) {
      staged_.reset();
      status = send();
    }
    return status;
  }

  // Tells the other ranks, and frees the server's memory early. That is not worth a long wait.
  void GiveUp(const absl::Status& reason) {
    v1::CommitStepRequest vote;
    Describe(vote);
    vote.set_pieces(0);
    vote.mutable_rank()->set_failure(reason.ToString());
    Deadline brief(absl::Milliseconds(request_.world_size > 1 ? 1000 : 100), nullptr);
    v1::CommitStepResponse reply;
    state_.Call({"CommitStep", Method::kAttempt}, Encode(vote), brief, reply).IgnoreError();
  }

  int staged() const { return staged_.value_or(0); }

 private:
  template <class Vote>
  void Describe(Vote& vote) const {
    vote.set_step_id(id_);
    vote.set_pieces(staged());
    v1::Rank& rank = *vote.mutable_rank();
    rank.set_rank(request_.rank);
    rank.set_world_size(request_.world_size);
    rank.set_timeout_ms(absl::ToInt64Milliseconds(request_.rank_timeout));
    rank.set_overflowed(request_.overflowed);
    rank.set_failure(request_.failure);
  }

  absl::Status Stage() {
    int staged = 0;
    if (!request_.overflowed && request_.failure.empty()) {
      for (const PushRequest& push : request_.pushes) {
        ASSIGN_OR_RETURN(const int count, StagePush(push, staged));
        staged += count;
      }
    }
    staged_ = staged;
    return absl::OkStatus();
  }

  // Returns the number of pieces. The server checks the size of each one's gradients, so wrong dims
  // cannot misplace a row.
  absl::StatusOr<int> StagePush(const PushRequest& push, int first) {
    const auto in_pieces = [&](std::span<const int> dims) -> Attempt<int> {
      const std::vector<Piece> pieces =
          SplitBatch(push.batch, dims, ElementSize(push.gradients.dtype()), state_.piece_bytes());
      if (!Fit(push.gradients, dims, pieces)) return std::nullopt;
      const auto count = static_cast<int>(pieces.size());
      RETURN_IF_ERROR(state_.workers.RunAll(
          count, state_.options.parallel_pieces, deadline_, [&](int i, Deadline& own) {
            return InWholeBatch(StagePiece(push, &pieces[i], first + i, own), pieces[i]);
          }));
      return count;
    };
    if (GoesInPieces(push, state_, deadline_)) {
      if (Attempt<int> count = WithDims<int>(state_, push.batch, deadline_, in_pieces))
        return *count;
    }
    RETURN_IF_ERROR(StagePiece(push, nullptr, first, deadline_));
    return 1;
  }

  absl::Status StagePiece(const PushRequest& push, const Piece* piece, int index,
                          Deadline& deadline) {
    v1::PushRequest header;
    if (push.learning_rate) header.set_learning_rate(*push.learning_rate);  // To be refused.
    header.mutable_piece()->set_step_id(id_);
    header.mutable_piece()->set_index(index);
    header.mutable_piece()->set_rank(request_.rank);
    v1::ExchangeResponse reply;
    return SendPush(state_, push, piece, header, deadline, reply);
  }

  ClientState& state_;
  const StepRequest& request_;
  Deadline& deadline_;
  const uint64_t id_;
  std::optional<int> staged_;
};

absl::StatusOr<StepResult> Commit(ClientState& state, const StepRequest& request,
                                  Deadline& deadline) {
  v1::CommitStepRequest vote;
  if (request.learning_rate) vote.set_learning_rate(*request.learning_rate);
  vote.mutable_learning_rates()->insert(request.learning_rates.begin(),
                                        request.learning_rates.end());
  vote.set_scale(request.scale);
  StagedStep step(state, request, deadline);
  v1::CommitStepResponse reply;
  absl::Status status = state.Write("CommitStep", deadline, [&](const v1::WriteId& id) {
    *vote.mutable_write_id() = id;
    return step.Meet("CommitStep", vote, reply);
  });
  if (status.ok()) return StepResult{reply.saturated(), reply.skipped()};
  step.GiveUp(status);
  return status;
}

absl::StatusOr<Deadline> BeginStep(const ClientState* state, const StepRequest& request,
                                   const CallOptions& options) {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state, options));
  if (request.world_size == 1) return deadline;
  if (!request.step_id) return Invalid("a step of several ranks needs a step_id");
  return Deadline(options.timeout.value_or(state->options.timeout) + request.rank_timeout,
                  options.interrupted);
}

// The push that a lone server would take for the same as `step`, in one round trip instead of two.
std::optional<PushRequest> AsPush(const StepRequest& step) {
  if (step.step_id || step.rank != 0 || step.staged || step.overflowed || !step.failure.empty() ||
      step.scale != 1 || step.pushes.size() != 1 || step.pushes[0].learning_rate) {
    return std::nullopt;
  }
  PushRequest push = step.pushes[0];
  const auto& rates = step.learning_rates;
  push.learning_rate = rates.empty() ? step.learning_rate : rates.begin()->second;
  if (rates.empty()) return push;
  const auto same = [&](const auto& rate) { return rate.second == push.learning_rate; };
  const auto named = [&](const Feature& feature) { return rates.contains(feature.table); };
  const bool one_rate =
      std::ranges::all_of(rates, same) && std::ranges::all_of(push.batch.features, named);
  return one_rate ? std::optional(std::move(push)) : std::nullopt;
}

}  // namespace

absl::StatusOr<WriteResult> Client::Push(const PushRequest& request,
                                         const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  RETURN_IF_ERROR(state_->LearnEpoch(deadline));
  if (!GoesInPieces(request, *state_, deadline)) return SendWhole(*state_, request, deadline);
  const StepRequest step{.pushes = {{request.batch, request.gradients}},
                         .learning_rate = request.learning_rate};
  ASSIGN_OR_RETURN(const StepResult result, Commit(*state_, step, deadline));
  return WriteResult{result.saturated};
}

absl::StatusOr<StepResult> Client::Step(const StepRequest& request,
                                        const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, BeginStep(state_.get(), request, options));
  RETURN_IF_ERROR(state_->LearnEpoch(deadline));
  // In a cluster a push is atomic only within each cell.
  const bool alone = state_->server == ClientState::Server::kAlone;
  if (const auto push = alone ? AsPush(request) : std::nullopt;
      push && !GoesInPieces(*push, *state_, deadline)) {
    ASSIGN_OR_RETURN(const WriteResult result, SendWhole(*state_, *push, deadline));
    return StepResult{result.saturated};
  }
  return Commit(*state_, request, deadline);
}

absl::StatusOr<MeasureResult> Client::MeasureStep(const StepRequest& request,
                                                  const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, BeginStep(state_.get(), request, options));
  if (!request.step_id) return Invalid("a step that is measured needs a step_id");
  v1::MeasureStepRequest vote;
  vote.set_norm_type(request.norm_type);
  StagedStep step(*state_, request, deadline);
  v1::MeasureStepResponse reply;
  const auto meet = [&] { return step.Meet("MeasureStep", vote, reply); };
  ASSIGN_OR_RETURN(const Router* router, state_->RouterFor("MeasureStep", deadline));
  absl::Status status = router != nullptr ? meet() : state_->transport.Retry(deadline, meet);
  if (status.ok()) return MeasureResult{reply.norm(), step.staged()};
  step.GiveUp(status);
  return status;
}

}  // namespace embedserve
