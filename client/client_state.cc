#include "client/client_state.h"

#include <algorithm>

#include "client/cluster/cluster.h"
#include "client/fork_guard.h"
#include "proto/status.h"

namespace embedserve {
namespace {

// One attempt: the call that wants shared memory does its own waiting for a lost server.
SharedPool::Locate LocalSocketOf(ClientState& state) {
  return [&state](Deadline& deadline) -> absl::StatusOr<std::string> {
    if (state.server == ClientState::Server::kClustered) return "";
    v1::GetStatusResponse reply;
    RETURN_IF_ERROR(state.Call({"GetStatus", Method::kAttempt}, Encode(v1::GetStatusRequest()),
                               deadline, reply));
    return reply.clustered() ? "" : reply.local_socket();
  };
}

}  // namespace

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

void DimHints::Add(const v1::Table& table) {
  const absl::MutexLock lock(&mutex_);
  dims_[table.name()] = table.dim();
}

ClientState::ClientState(const std::string& address, ClientOptions settings)
    : options(std::move(settings)),
      transport(address, options),
      shared(options.shared_memory ? LocalSocketOf(*this) : nullptr, options.token),
      cluster(std::make_unique<Cluster>(transport, options)) {}

ClientState::~ClientState() = default;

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
  const auto parse = [&](grpc::ByteBuffer& bytes) { return decoder.Parse(bytes, reply); };
  const absl::string_view name = method.name.empty() ? "Exchange" : method.name;
  RETURN_IF_ERROR(request.status());
  ASSIGN_OR_RETURN(Router* const router, RouterFor(name, deadline));
  if (router == nullptr) return transport.Send(method, std::move(request), deadline, parse);
  ASSIGN_OR_RETURN(WireMessage response, router->Call(name, *request->bytes, deadline));
  grpc::ByteBuffer bytes = std::move(response).Finish();
  return parse(bytes);
}

absl::Status ClientState::Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                               google::protobuf::Message& reply) {
  Decoder decoder;
  return Call(method, std::move(request), deadline, reply, decoder);
}

absl::Status ClientState::Scan(const v1::ScanRequest& request, Deadline& deadline,
                               OnReply on_page) {
  ASSIGN_OR_RETURN(Router* const router, RouterFor("Exchange", deadline));
  if (router == nullptr) return transport.Send({"Scan"}, Encode(request), deadline, on_page);
  return router->Scan(request, deadline, [&](WireMessage page) {
    grpc::ByteBuffer bytes = std::move(page).Finish();
    return on_page(bytes);
  });
}

absl::Status ClientState::FindServer(Deadline& deadline) {
  return transport.choices() > 1 ? GetStatus(deadline).status() : absl::OkStatus();
}

absl::StatusOr<Router*> ClientState::RouterFor(absl::string_view method, Deadline& deadline) {
  if (server == Server::kAlone || !Router::Routes(method)) return nullptr;
  RETURN_IF_ERROR(LearnEpoch(deadline));
  return routes() ? cluster->Ready(deadline) : nullptr;
}

absl::Status ClientState::Write(absl::string_view method, Deadline& deadline,
                                absl::FunctionRef<absl::Status(const v1::WriteId&)> attempt) {
  RETURN_IF_ERROR(LearnEpoch(deadline));
  v1::WriteId id;
  id.set_client(client_id);
  id.set_sequence(++writes);
  id.set_epoch(epoch);
  int attempts = 0;
  const auto send = [&] {
    id.set_first_attempt(++attempts == 1);
    return attempt(id);
  };
  ASSIGN_OR_RETURN(const Router* router, RouterFor(method, deadline));
  const absl::Duration patience = std::max(options.resend_after, absl::Milliseconds(1));
  absl::Status status = router != nullptr ? send() : transport.Retry(deadline, patience, send);
  if (absl::IsAborted(status)) return ExplainAbort(status, id.epoch(), deadline);
  if (attempts == 1 || !absl::IsResourceExhausted(status)) return status;
  return Prefixed(absl::UnavailableError(status.message()),
                  "the write may have been applied before its connection was lost; then ");
}

// Once the caller has been told of a restore, its later writes are deliberate.
absl::Status ClientState::ExplainAbort(const absl::Status& status, uint64_t sent_epoch,
                                       Deadline& deadline) {
  const absl::StatusOr<v1::GetStatusResponse> now = GetStatus(deadline);
  if (!now.ok() || now->epoch() == sent_epoch) return status;
  epoch = static_cast<int64_t>(now->epoch());
  return absl::AbortedError(
      "the tables have been restored to an earlier state since this client last wrote, so the "
      "write was refused; later ones will be accepted");
}

absl::Status ClientState::LearnEpoch(Deadline& deadline) {
  return server == Server::kUnknown ? GetStatus(deadline).status() : absl::OkStatus();
}

absl::StatusOr<v1::GetStatusResponse> ClientState::GetStatus(Deadline& deadline) {
  v1::GetStatusResponse reply;
  // Any server answers it at once, so one that is silent is passed over if there are others.
  const absl::Duration patience =
      transport.choices() > 1 ? absl::Seconds(1) : absl::InfiniteDuration();
  RETURN_IF_ERROR(transport.Retry(deadline, patience, [&] {
    return transport.Send({"GetStatus", Method::kAttempt}, Encode(v1::GetStatusRequest()), deadline,
                          [&](grpc::ByteBuffer& bytes) { return Decoder().Parse(bytes, reply); });
  }));
  int64_t none = kNoEpoch;
  epoch.compare_exchange_strong(none, static_cast<int64_t>(reply.epoch()));
  server = reply.clustered() ? Server::kClustered : Server::kAlone;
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

// A cluster lists its tables only while every cell answers.
absl::Status ClientState::RenewDims(Deadline& deadline) {
  if (!routes()) return ListTables(deadline).status();
  RETURN_IF_ERROR(cluster->Ready(deadline).status());
  dims.Replace(cluster->Refresh(deadline).value_or(cluster->Current())->tables());
  return absl::OkStatus();
}

void ClientState::DoubtTables() { cluster->Doubt(); }

int64_t ClientState::piece_bytes() const {
  constexpr int64_t kClusterFactor = 32;
  return routes() ? std::min(options.piece_bytes, INT64_MAX / kClusterFactor) * kClusterFactor
                  : options.piece_bytes;
}

}  // namespace embedserve
