#include "client/client_state.h"

#include <algorithm>
#include <random>

#include "client/fork_guard.h"
#include "proto/status.h"

namespace embedserve {
namespace {

// One attempt: the call that wants shared memory does its own waiting for a lost server.
SharedPool::Locate LocalSocketOf(ClientState& state) {
  return [&state](Deadline& deadline) -> absl::StatusOr<std::string> {
    v1::GetStatusResponse reply;
    RETURN_IF_ERROR(state.Call({"GetStatus", Method::kAttempt}, Encode(v1::GetStatusRequest()),
                               deadline, reply));
    return reply.local_socket();
  };
}

}  // namespace

uint64_t RandomId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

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

ClientState::ClientState(const std::string& address, ClientOptions settings)
    : options(std::move(settings)),
      transport(address, options),
      shared(options.shared_memory ? LocalSocketOf(*this) : nullptr, options.token) {}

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

absl::Status ClientState::Write(Deadline& deadline,
                                absl::FunctionRef<absl::Status(const v1::WriteId&)> attempt) {
  RETURN_IF_ERROR(LearnEpoch(deadline));
  v1::WriteId id;
  id.set_client(client_id);
  id.set_sequence(++writes);
  id.set_epoch(epoch);
  int attempts = 0;
  absl::Duration patience = std::max(options.resend_after, absl::Milliseconds(1));
  absl::Status status = transport.Retry(deadline, [&] {
    while (true) {
      id.set_first_attempt(++attempts == 1);
      deadline.LimitAttempt(patience);
      absl::Status result = attempt(id);
      const bool slow = absl::IsUnavailable(result) && deadline.attempt_timed_out();
      deadline.LimitAttempt(absl::InfiniteDuration());
      if (!slow) return result;
      patience *= 2;
    }
  });
  if (absl::IsAborted(status)) return ExplainAbort(status, id.epoch(), deadline);
  if (attempts == 1 || !absl::IsResourceExhausted(status)) return status;
  return Prefixed(absl::UnavailableError(status.message()),
                  "the write may have been applied before its connection was lost; then ");
}

// Once the caller has been told of a restore, its later writes are deliberate.
absl::Status ClientState::ExplainAbort(const absl::Status& status, uint64_t sent_epoch,
                                       Deadline& deadline) {
  const absl::StatusOr<v1::GetStatusResponse> server = GetStatus(deadline);
  if (!server.ok() || server->epoch() == sent_epoch) return status;
  epoch = static_cast<int64_t>(server->epoch());
  return absl::AbortedError(
      "the tables have been restored to an earlier state since this client last wrote, so the "
      "write was refused; later ones will be accepted");
}

absl::Status ClientState::LearnEpoch(Deadline& deadline) {
  return epoch == kNoEpoch ? GetStatus(deadline).status() : absl::OkStatus();
}

absl::StatusOr<v1::GetStatusResponse> ClientState::GetStatus(Deadline& deadline) {
  v1::GetStatusResponse reply;
  RETURN_IF_ERROR(Call({"GetStatus"}, Encode(v1::GetStatusRequest()), deadline, reply));
  int64_t none = kNoEpoch;
  epoch.compare_exchange_strong(none, static_cast<int64_t>(reply.epoch()));
  return reply;
}

absl::StatusOr<v1::TableInfo> ClientState::GetTable(const std::string& table, Deadline& deadline) {
  v1::GetTableRequest request;
  request.set_table(table);
  v1::GetTableResponse reply;
  RETURN_IF_ERROR(Call({"GetTable"}, Encode(request), deadline, reply));
  dims.Add(reply.table().definition());
  return reply.table();
}

absl::StatusOr<v1::ListTablesResponse> ClientState::ListTables(Deadline& deadline) {
  v1::ListTablesResponse reply;
  RETURN_IF_ERROR(Call({"ListTables"}, Encode(v1::ListTablesRequest()), deadline, reply));
  dims.Replace(reply.tables());
  return reply;
}

}  // namespace embedserve
