// The calls that write, draw and scan rows.
#include <algorithm>
#include <optional>

#include "client/client_state.h"
#include "client/relocate.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve {
namespace {

// Sends `ids` and their `values`, if any, whole if they are few, or are for the server to refuse,
// and else in chunks. Those go one after another, so that of repeated ids the last still wins.
absl::Status InChunks(const ArrayView& ids, const ArrayView& values, absl::string_view field,
                      int64_t chunk_bytes,
                      absl::FunctionRef<absl::Status(std::optional<Range>)> send) {
  const int64_t count = ids.size();
  if (count < 1 || values.size() % count != 0) return send({});
  const int64_t width = values.size() / count;
  if (width < 1 && !field.empty()) return send({});
  if (values.shape().size() > 1 && values.shape().back() != width) return send({});
  const int64_t bytes = ElementSize(ids.dtype()) + width * ElementSize(values.dtype());
  if (count * bytes <= chunk_bytes) return send({});

  const int64_t step = std::max<int64_t>(chunk_bytes / bytes, 1);
  for (int64_t begin = 0; begin < count; begin += step) {
    const absl::Status status = send(Range{begin, std::min(begin + step, count)});
    if (status.ok()) continue;
    absl::Status whole = Relocated(status, {{"ids", begin}});
    if (!field.empty()) whole = Relocated(whole, {{field, begin * width}});
    return Prefixed(whole, "after writing ", begin, " of ", count, " ids: ");
  }
  return absl::OkStatus();
}

absl::StatusOr<SampleResult> TakeSample(Decoder& decoder, const v1::SampleResponse& reply) {
  SampleResult result;
  ASSIGN_OR_RETURN(result.ids, decoder.Take(reply.ids()));
  ASSIGN_OR_RETURN(result.log_probs, decoder.Take(reply.log_probs()));
  ASSIGN_OR_RETURN(result.rows, decoder.Take(reply.rows()));
  ASSIGN_OR_RETURN(result.given_log_probs, decoder.Take(reply.given_log_probs()));
  return result;
}

absl::StatusOr<ScanResult> ParseScan(grpc::ByteBuffer& bytes) {
  v1::ScanResponse reply;
  Decoder decoder;
  RETURN_IF_ERROR(decoder.Parse(bytes, reply));
  ScanResult result = {.table = reply.table()};
  ASSIGN_OR_RETURN(result.ids, decoder.Take(reply.ids()));
  ASSIGN_OR_RETURN(result.rows, decoder.Take(reply.rows()));
  ASSIGN_OR_RETURN(result.optimizer_state, decoder.Take(reply.optimizer_state()));
  return result;
}

}  // namespace

absl::StatusOr<WriteResult> Client::Upsert(const UpsertRequest& request,
                                           const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  WriteResult result;
  const auto send = [&](std::optional<Range> chunk) {
    v1::UpsertResponse reply;
    absl::Status status = state_->Write("Upsert", deadline, [&](const v1::WriteId& id) {
      return state_->Call({"Upsert", Method::kAttempt}, Encode(request, chunk, id), deadline,
                          reply);
    });
    result.saturated += reply.saturated();
    return status;
  };
  RETURN_IF_ERROR(InChunks(request.ids, request.rows, "rows", state_->options.chunk_bytes, send));
  return result;
}

absl::StatusOr<WriteResult> Client::BatchUpsert(const std::vector<UpsertRequest>& requests,
                                                const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::BatchUpsertResponse reply;
  RETURN_IF_ERROR(state_->Write("BatchUpsert", deadline, [&](const v1::WriteId& id) {
    return state_->Call({"BatchUpsert", Method::kAttempt}, Encode(requests, id), deadline, reply);
  }));
  return WriteResult{reply.saturated()};
}

absl::Status Client::Erase(const EraseRequest& request, const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  const auto send = [&](std::optional<Range> chunk) {
    v1::EraseResponse reply;
    return state_->Write("Erase", deadline, [&](const v1::WriteId& id) {
      return state_->Call({"Erase", Method::kAttempt}, Encode(request, chunk, id), deadline, reply);
    });
  };
  return InChunks(request.ids, {}, "", state_->options.chunk_bytes, send);
}

absl::Status Client::SetSamplingWeights(const SetSamplingWeightsRequest& request,
                                        const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  const auto send = [&](std::optional<Range> chunk) {
    v1::SetSamplingWeightsResponse reply;
    return state_->Write("SetSamplingWeights", deadline, [&](const v1::WriteId& id) {
      return state_->Call({"SetSamplingWeights", Method::kAttempt}, Encode(request, chunk, id),
                          deadline, reply);
    });
  };
  if (request.weights.size() != request.ids.size()) return send({});
  return InChunks(request.ids, request.weights, "weights", state_->options.chunk_bytes, send);
}

absl::StatusOr<SampleResult> Client::Sample(const SampleRequest& request,
                                            const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::ExchangeResponse reply;
  Decoder decoder;
  RETURN_IF_ERROR(state_->throttle.Run(
      [&] { return state_->Call({}, Encode(request), deadline, reply, decoder); }));
  return TakeSample(decoder, reply.sample());
}

absl::StatusOr<std::vector<SampleResult>> Client::BatchSample(
    const std::vector<SampleRequest>& requests, const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::BatchSampleResponse reply;
  Decoder decoder;
  RETURN_IF_ERROR(state_->throttle.Run(
      [&] { return state_->Call({"BatchSample"}, Encode(requests), deadline, reply, decoder); }));
  std::vector<SampleResult> results;
  for (const v1::SampleResponse& response : reply.responses()) {
    ASSIGN_OR_RETURN(results.emplace_back(), TakeSample(decoder, response));
  }
  return results;
}

absl::Status Client::Scan(const ScanRequest& request, const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  if (request.tables.empty() || !request.consume) {
    return Invalid("a scan needs tables and a function to consume their rows");
  }
  v1::ScanRequest message;
  message.set_table(request.tables.front());
  message.mutable_more_tables()->Add(request.tables.begin() + 1, request.tables.end());
  message.set_include_optimizer_state(request.include_optimizer_state);
  message.set_packed(true);
  message.set_dtype(request.dtype);
  return state_->Scan(message, deadline, [&](grpc::ByteBuffer& bytes) -> absl::Status {
    ASSIGN_OR_RETURN(ScanResult rows, ParseScan(bytes));
    RETURN_IF_ERROR(request.consume(std::move(rows)));
    deadline.Restart();
    return deadline.Check();
  });
}

}  // namespace embedserve
