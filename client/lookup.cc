// Lookups: whole, in pieces, or through shared memory.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "client/buffers.h"
#include "client/cluster/router.h"
#include "client/distinct.h"
#include "client/pieces.h"
#include "proto/overload.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve {
namespace {

absl::StatusOr<LookupResult> TakeResult(Decoder& decoder, const v1::ExchangeResponse& reply) {
  LookupResult result;
  ASSIGN_OR_RETURN(result.values, decoder.Take(reply.lookup().values()));
  ASSIGN_OR_RETURN(result.lengths, decoder.Take(reply.lookup().lengths()));
  ASSIGN_OR_RETURN(result.found, decoder.Take(reply.lookup().found()));
  return result;
}

// The values land in `place` if they have `bytes` bytes.
absl::StatusOr<LookupResult> SendLookup(ClientState& state, const LookupRequest& request,
                                        Deadline& deadline, const Piece* piece = nullptr,
                                        std::shared_ptr<void> place = nullptr, size_t bytes = 0) {
  ASSIGN_OR_RETURN(Router* const router, state.RouterFor("Lookup", deadline));
  if (router != nullptr) {
    ASSIGN_OR_RETURN(const Outgoing message, EncodeLookup(request, {piece}));
    ASSIGN_OR_RETURN(LookupResult result, router->Lookup(*message.bytes, deadline));
    const Array& values = result.values;
    if (place != nullptr && std::cmp_equal(values.size() * ElementSize(values.dtype()), bytes)) {
      std::memcpy(place.get(), values.data(), bytes);
      result.values = {values.dtype(), std::move(place), values.shape()};
    }
    return result;
  }
  v1::ExchangeResponse reply;
  Decoder decoder;
  decoder.Place(*reply.mutable_lookup()->mutable_values(), std::move(place), bytes);
  RETURN_IF_ERROR(state.Call({}, EncodeLookup(request, {piece}), deadline, reply, decoder));
  return TakeResult(decoder, reply);
}

// Sends the lookup whole, with its large arrays in shared memory. It is sent only once, since an
// attempt that was lost could still write to the result. Nothing means that the socket is to be
// used, which also has the last word on any failure that it might not share.
Attempt<LookupResult> LookUpShared(ClientState& state, const LookupRequest& request,
                                   int64_t value_bytes, Deadline& deadline) {
  const int64_t input_bytes = InputBytes(request.batch, {}, nullptr);
  if (std::max(input_bytes, value_bytes) > kMaxSharedBytes) return std::nullopt;
  Lease values = state.shared.Take(value_bytes, deadline);
  Lease inputs = state.shared.Take(input_bytes, deadline);
  const Route route = {.inputs = inputs.buffer(), .values = values.buffer()};
  const int64_t unshared =
      (route.inputs == nullptr ? input_bytes : 0) + (route.values == nullptr ? value_bytes : 0);
  const bool worthwhile = (route.inputs != nullptr || route.values != nullptr) &&
                          unshared <= std::max(state.piece_bytes(), kMinSharedBytes);
  v1::ExchangeResponse reply;
  Decoder decoder;
  absl::Status status;
  if (worthwhile) {
    status = state.Call({.sending = Method::kAttempt}, EncodeLookup(request, route), deadline,
                        reply, decoder);
  }
  std::move(inputs).End(status);
  if (!worthwhile || !status.ok()) {
    std::move(values).End(status);
    const bool is_final = absl::IsNotFound(status) || IsOverloaded(status);
    return is_final ? Attempt<LookupResult>(status) : std::nullopt;
  }
  if (route.values != nullptr) {
    const v1::Tensor& tensor = reply.lookup().values();
    const int64_t bytes = std::clamp<int64_t>(tensor.shared().bytes(), 0, route.values->size());
    decoder.Place(tensor, std::move(values).ToResult(), bytes);
  }
  return TakeResult(decoder, reply);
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

// An id of a piece without a mask is in an indexed table, and so is found.
absl::StatusOr<Array> JoinFound(const std::vector<LookupResult>& parts,
                                const std::vector<Piece>& pieces) {
  if (std::ranges::none_of(parts, &Array::present, &LookupResult::found)) return Array();
  const int64_t size = pieces.back().ids.end;
  ASSIGN_OR_RETURN(std::shared_ptr<void> buffer, AllocateBuffer(size));
  auto* out = static_cast<bool*>(buffer.get());
  std::fill_n(out, size, true);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].found.present()) continue;
    const std::span<const bool> found = parts[i].found.As<bool>();
    if (std::ssize(found) != pieces[i].ids.size()) return absl::InternalError("pieces disagree");
    std::ranges::copy(found, out + pieces[i].ids.begin);
  }
  return Array(v1::DTYPE_BOOL, std::move(buffer), {size});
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
  ASSIGN_OR_RETURN(Array found, JoinFound(parts, pieces));
  return LookupResult{Array(first.dtype(), std::move(buffer), shape), std::move(lengths),
                      std::move(found)};
}

Attempt<LookupResult> LookUpOverSocket(ClientState& state, const LookupRequest& request,
                                       const std::vector<Piece>& pieces, Deadline& deadline) {
  if (pieces.empty()) return std::nullopt;
  if (pieces.size() > 1) return LookUpPieces(state, request, pieces, deadline);
  return SendLookup(state, request, deadline);
}

// Nothing if it does not pay; or after a refusal, which has to name the caller's own positions.
Attempt<LookupResult> LookUpDistinct(ClientState& state, const LookupRequest& request,
                                     std::span<const int> dims, Deadline& deadline) {
  const std::optional<DistinctLookup> distinct =
      DistinctLookup::Of(request, dims, ValueBytes(request));
  if (!distinct) return std::nullopt;
  const LookupRequest smaller = distinct->request();
  Attempt<LookupResult> result = LookUpOverSocket(
      state, smaller, SplitBatch(smaller.batch, dims, ValueBytes(request), state.piece_bytes()),
      deadline);
  if (!result || absl::IsInvalidArgument(result->status()) || absl::IsNotFound(result->status())) {
    return std::nullopt;
  }
  return result->ok() ? distinct->Expand(**result) : result;
}

Attempt<LookupResult> LookUpWithDims(ClientState& state, const LookupRequest& request,
                                     std::span<const int> dims, Deadline& deadline) {
  const std::vector<Piece> pieces =
      SplitBatch(request.batch, dims, ValueBytes(request), state.piece_bytes());
  if (pieces.empty()) return std::nullopt;
  const int64_t values = pieces.back().values.end;
  Attempt<LookupResult> result =
      LookUpShared(state, request, values * ValueBytes(request), deadline);
  if (!result) result = LookUpDistinct(state, request, dims, deadline);
  if (!result) result = LookUpOverSocket(state, request, pieces, deadline);
  if (result && result->ok() && (*result)->values.size() != values) state.dims.Forget();
  return result;
}

}  // namespace

absl::StatusOr<LookupResult> Client::Lookup(const LookupRequest& request,
                                            const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  ClientState& state = *state_;
  RETURN_IF_ERROR(state.LearnEpoch(deadline));
  Attempt<LookupResult> result;
  RETURN_IF_ERROR(state.throttle.Run([&] {
    result = WithDims<LookupResult>(state, request.batch, deadline, [&](std::span<const int> dims) {
      return LookUpWithDims(state, request, dims, deadline);
    });
    if (!result) result = SendLookup(state, request, deadline);
    return result->status();
  }));
  return *std::move(result);
}

}  // namespace embedserve
