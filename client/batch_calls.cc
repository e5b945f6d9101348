// Lookup and Push: the calls that take a batch, whole or in pieces.
#include <algorithm>
#include <optional>
#include <random>

#include "client/buffers.h"
#include "client/client_state.h"
#include "client/relocate.h"
#include "client/split.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve {
namespace {

// What a call gave, or nothing if it did not fit the dims that it was planned with.
template <class Result>
using Attempt = std::optional<absl::StatusOr<Result>>;

// Runs `attempt` with the hinted dims, and again if it failed because they were out of date.
template <class Result>
Attempt<Result> WithDims(ClientState& state, const Batch& batch, Deadline& deadline,
                         absl::FunctionRef<Attempt<Result>(std::span<const int>)> attempt) {
  const auto known = [](std::span<const int> dims) { return std::ranges::count(dims, 0) == 0; };
  Attempt<Result> result;
  const std::vector<int> hinted = state.dims.Of(batch.features);
  if (known(hinted)) result = attempt(hinted);
  if (result && !absl::IsInvalidArgument(result->status()) &&
      !absl::IsResourceExhausted(result->status())) {
    return result;
  }
  if (const auto listed = state.ListTables(deadline); !listed.ok()) {
    return result.value_or(listed.status());
  }
  const std::vector<int> current = state.dims.Of(batch.features);
  return current != hinted && known(current) ? attempt(current) : result;
}

absl::Status InWholeBatch(const absl::Status& refusal, const Piece& piece) {
  return Relocated(refusal, {{"ids", piece.ids.begin},
                             {"weights", piece.ids.begin},
                             {"lengths", piece.bags.begin},
                             {"select", piece.select.begin},
                             {"gradients", piece.values.begin}});
}

// The values land in `place` if they have `bytes` bytes.
absl::StatusOr<LookupResult> SendLookup(ClientState& state, const LookupRequest& request,
                                        Deadline& deadline, const Piece* piece = nullptr,
                                        std::shared_ptr<void> place = nullptr, size_t bytes = 0) {
  v1::ExchangeResponse reply;
  Decoder decoder;
  decoder.Place(*reply.mutable_lookup()->mutable_values(), std::move(place), bytes);
  RETURN_IF_ERROR(state.Call({.effect = Method::kReads}, EncodeLookup(request, piece), deadline,
                             reply, decoder));
  LookupResult result;
  ASSIGN_OR_RETURN(result.values, decoder.Take(reply.lookup().values()));
  ASSIGN_OR_RETURN(result.lengths, decoder.Take(reply.lookup().lengths()));
  return result;
}

absl::StatusOr<Array> JoinLengths(const std::vector<LookupResult>& parts) {
  const Array& first = parts.front().lengths;
  if (!first.present()) return first;
  const int64_t element = ElementSize(first.dtype());
  int64_t size = 0;
  for (const LookupResult& part : parts) {
    if (part.lengths.dtype() != first.dtype()) return absl::InternalError("pieces disagree");
    size += part.lengths.size();
  }
  ASSIGN_OR_RETURN(std::shared_ptr<void> buffer, AllocateBuffer(size * element));
  auto* out = static_cast<char*>(buffer.get());
  for (const LookupResult& part : parts) {
    out = std::copy_n(static_cast<char*>(part.lengths.data()), part.lengths.size() * element, out);
  }
  return Array(first.dtype(), std::move(buffer), {size});
}

int ValueBytes(const LookupRequest& request) { return ElementSize(request.dtype) == 2 ? 2 : 4; }

Attempt<LookupResult> LookUpPieces(ClientState& state, const LookupRequest& request,
                                   const std::vector<Piece>& pieces, Deadline& deadline) {
  const int64_t element = ValueBytes(request);
  const int64_t size = pieces.back().values.end;
  ASSIGN_OR_RETURN(std::shared_ptr<void> buffer, AllocateBuffer(size * element));
  std::vector<LookupResult> parts(pieces.size());
  RETURN_IF_ERROR(state.workers.RunAll(
      static_cast<int>(pieces.size()), state.options.parallel_pieces, deadline,
      [&](int i, Deadline& own) -> absl::Status {
        const Range values = pieces[i].values;
        std::shared_ptr<void> place(buffer,
                                    static_cast<char*>(buffer.get()) + values.begin * element);
        auto part = SendLookup(state, request, own, &pieces[i], place, values.size() * element);
        if (!part.ok()) return InWholeBatch(part.status(), pieces[i]);
        parts[i] = *std::move(part);
        return absl::OkStatus();
      }));

  const Array& first = parts.front().values;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (parts[i].values.size() != pieces[i].values.size()) return std::nullopt;
  }
  Extents shape = {size};
  if (first.shape().size() == 2) shape = {size / first.shape()[1], first.shape()[1]};
  ASSIGN_OR_RETURN(Array lengths, JoinLengths(parts));
  return LookupResult{Array(first.dtype(), std::move(buffer), shape), std::move(lengths)};
}

absl::StatusOr<WriteResult> SendPush(ClientState& state, const PushRequest& request,
                                     Deadline& deadline, const Piece* piece = nullptr) {
  v1::ExchangeResponse reply;
  Method method = {.effect = Method::kWrites};
  if (!request.batch.features.empty()) method.table = request.batch.features.front().table;
  RETURN_IF_ERROR(state.Call(method, EncodePush(request, piece), deadline, reply));
  return WriteResult{reply.push().saturated()};
}

absl::StatusOr<WriteResult> SendCommit(ClientState& state, const CommitStepRequest& request,
                                       Deadline& deadline) {
  v1::CommitStepRequest message;
  message.set_step_id(request.step_id);
  message.set_pieces(request.pieces);
  if (request.learning_rate) message.set_learning_rate(*request.learning_rate);
  v1::CommitStepResponse reply;
  RETURN_IF_ERROR(state.Call({"CommitStep", Method::kWrites}, Encode(message), deadline, reply));
  return WriteResult{reply.saturated()};
}

// The server checks the size of each piece's gradients, so wrong dims cannot misplace a row.
absl::StatusOr<WriteResult> PushPieces(ClientState& state, const PushRequest& request,
                                       const std::vector<Piece>& pieces, Deadline& deadline) {
  std::random_device entropy;
  const uint64_t step_id = std::uniform_int_distribution<uint64_t>()(entropy);
  const auto count = static_cast<int32_t>(pieces.size());
  const absl::Status staged = state.workers.RunAll(
      count, state.options.parallel_pieces, deadline, [&](int i, Deadline& own) {
        const PushRequest part = {request.batch, request.gradients, {}, StepPiece{step_id, i}};
        return InWholeBatch(SendPush(state, part, own, &pieces[i]).status(), pieces[i]);
      });
  absl::StatusOr<WriteResult> result =
      staged.ok() ? SendCommit(state, {step_id, count, request.learning_rate}, deadline) : staged;
  if (!result.ok()) {
    // This only frees the server's memory early, so it is not worth a long wait.
    Deadline brief(absl::Milliseconds(100), nullptr);
    SendCommit(state, {.step_id = step_id}, brief).IgnoreError();
  }
  return result;
}

// Pieces are flat, so a shape that the server might refuse has to be noticed here.
bool Fit(const ArrayView& gradients, std::span<const int> dims, const std::vector<Piece>& pieces) {
  if (pieces.empty() || pieces.back().values.end != gradients.size()) return false;
  return gradients.shape().size() < 2 ||
         std::ranges::all_of(dims, [&](int dim) { return dim == gradients.shape().back(); });
}

int64_t Bytes(const ArrayView& view) { return view.size() * ElementSize(view.dtype()); }

}  // namespace

absl::StatusOr<LookupResult> Client::Lookup(const LookupRequest& request,
                                            const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  ClientState& state = *state_;
  Attempt<LookupResult> result = WithDims<LookupResult>(
      state, request.batch, deadline, [&](std::span<const int> dims) -> Attempt<LookupResult> {
        const std::vector<Piece> pieces =
            SplitBatch(request.batch, dims, ValueBytes(request), state.options.piece_bytes);
        if (pieces.empty()) return std::nullopt;
        if (pieces.size() > 1) return LookUpPieces(state, request, pieces, deadline);
        absl::StatusOr<LookupResult> whole = SendLookup(state, request, deadline);
        if (whole.ok() && whole->values.size() != pieces[0].values.size()) state.dims.Replace({});
        return whole;
      });
  return result ? *std::move(result) : SendLookup(state, request, deadline);
}

absl::StatusOr<WriteResult> Client::Push(const PushRequest& request,
                                         const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  ClientState& state = *state_;
  const ArrayView& gradients = request.gradients;
  Attempt<WriteResult> result;
  if (!request.piece && Bytes(gradients) + Bytes(request.batch.ids) > state.options.piece_bytes) {
    result = WithDims<WriteResult>(
        state, request.batch, deadline, [&](std::span<const int> dims) -> Attempt<WriteResult> {
          const std::vector<Piece> pieces = SplitBatch(
              request.batch, dims, ElementSize(gradients.dtype()), state.options.piece_bytes);
          if (!Fit(gradients, dims, pieces)) return std::nullopt;
          return pieces.size() > 1 ? PushPieces(state, request, pieces, deadline)
                                   : SendPush(state, request, deadline);
        });
  }
  return result ? *std::move(result) : SendPush(state, request, deadline);
}

absl::StatusOr<WriteResult> Client::CommitStep(const CommitStepRequest& request,
                                               const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  return SendCommit(*state_, request, deadline);
}

}  // namespace embedserve
