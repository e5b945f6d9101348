#include "client/client_state.h"

#include "client/fork_guard.h"
#include "proto/status.h"

namespace embedserve {

std::vector<int> DimHints::Of(const std::vector<Feature>& features) {
  std::vector<int> dims;
  dims.reserve(features.size());
  const absl::ReaderMutexLock lock(&mutex_);
  for (const Feature& feature : features) {
    const auto found = dims_.find(feature.table);
    dims.push_back(found != dims_.end() ? found->second : 0);
  }
  return dims;
}

void DimHints::Replace(const google::protobuf::RepeatedPtrField<v1::TableInfo>& tables) {
  const absl::MutexLock lock(&mutex_);
  dims_.clear();
  for (const v1::TableInfo& info : tables)
    dims_[info.definition().name()] = info.definition().dim();
}

void DimHints::Add(const v1::Table& table) {
  const absl::MutexLock lock(&mutex_);
  dims_[table.name()] = table.dim();
}

absl::StatusOr<Deadline> ClientState::Begin(const ClientState* state, const CallOptions& options) {
  RETURN_IF_ERROR(CheckNotForked());
  const ClientOptions& settings = state->options;
  if (settings.piece_bytes < 1 || settings.chunk_bytes < 1 || settings.parallel_pieces < 1) {
    return Invalid("the options piece_bytes, chunk_bytes and parallel_pieces must be positive");
  }
  return Deadline(options.timeout.value_or(settings.timeout), options.interrupted);
}

absl::Status ClientState::Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                               google::protobuf::Message& reply, Decoder& decoder) {
  return transport.Send(method, std::move(request), deadline,
                        [&](grpc::ByteBuffer& bytes) { return decoder.Parse(bytes, reply); });
}

absl::Status ClientState::Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                               google::protobuf::Message& reply) {
  Decoder decoder;
  return Call(method, std::move(request), deadline, reply, decoder);
}

absl::StatusOr<v1::ListTablesResponse> ClientState::ListTables(Deadline& deadline) {
  v1::ListTablesResponse reply;
  RETURN_IF_ERROR(
      Call({"ListTables", Method::kReads}, Encode(v1::ListTablesRequest()), deadline, reply));
  dims.Replace(reply.tables());
  return reply;
}

}  // namespace embedserve
