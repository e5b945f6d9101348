// Imports and snapshots.
#include "client/client_state.h"
#include "proto/status.h"

namespace embedserve {
namespace {

template <class Reply>
absl::StatusOr<Reply> CallPatiently(ClientState* state, absl::string_view method,
                                    const google::protobuf::Message& request, CallOptions options) {
  options.timeout = options.timeout.value_or(absl::InfiniteDuration());
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state, options));
  RETURN_IF_ERROR(state->FindServer(deadline));
  Reply reply;
  RETURN_IF_ERROR(state->Call({method, Method::kOnce}, Encode(request), deadline, reply));
  return reply;
}

}  // namespace

absl::StatusOr<v1::TableInfo> Client::ImportTable(const ImportRequest& request,
                                                  const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  if (!request.next_rows) return Invalid("an import needs a function that gives its rows");
  RETURN_IF_ERROR(state_->FindServer(deadline));
  v1::ImportTableRequest control;
  const auto next = [&]() -> absl::StatusOr<Outgoing> {
    if (control.commit()) return Outgoing{};
    if (!control.has_table()) {
      *control.mutable_table() = request.table;
      control.set_replace(request.replace);
      return Encode(control);
    }
    ASSIGN_OR_RETURN(const ImportChunk chunk, request.next_rows());
    if (chunk.rows.present()) return Encode(chunk);
    control.Clear();
    control.set_commit(true);
    return Encode(control);
  };
  v1::ImportTableResponse reply;
  RETURN_IF_ERROR(state_->transport.Upload(
      {"ImportTable"}, next, deadline,
      [&](grpc::ByteBuffer& bytes) { return Decoder().Parse(bytes, reply); }));
  state_->dims.Add(reply.table().definition());
  return reply.table();
}

absl::StatusOr<v1::Snapshot> Client::CreateSnapshot(const std::string& name, bool overwrite,
                                                    const CallOptions& options) const {
  v1::CreateSnapshotRequest request;
  request.set_name(name);
  request.set_overwrite(overwrite);
  ASSIGN_OR_RETURN(const auto reply, CallPatiently<v1::CreateSnapshotResponse>(
                                         state_.get(), "CreateSnapshot", request, options));
  return reply.snapshot();
}

absl::StatusOr<v1::Snapshot> Client::RestoreSnapshot(const std::string& name,
                                                     std::optional<uint64_t> id,
                                                     const CallOptions& options) const {
  v1::RestoreSnapshotRequest request;
  request.set_name(name);
  if (id) request.set_id(*id);
  ASSIGN_OR_RETURN(const auto reply, CallPatiently<v1::RestoreSnapshotResponse>(
                                         state_.get(), "RestoreSnapshot", request, options));
  state_->epoch = static_cast<int64_t>(reply.epoch());
  return reply.snapshot();
}

absl::Status Client::DeleteSnapshot(const std::string& name, const CallOptions& options) const {
  v1::DeleteSnapshotRequest request;
  request.set_name(name);
  return CallPatiently<v1::DeleteSnapshotResponse>(state_.get(), "DeleteSnapshot", request, options)
      .status();
}

absl::StatusOr<std::vector<v1::Snapshot>> Client::ListSnapshots(const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::ListSnapshotsResponse reply;
  RETURN_IF_ERROR(
      state_->Call({"ListSnapshots"}, Encode(v1::ListSnapshotsRequest()), deadline, reply));
  return std::vector<v1::Snapshot>(reply.snapshots().begin(), reply.snapshots().end());
}

absl::Status Client::AcceptRestore(const CallOptions& options) const {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse server, GetStatus(options));
  state_->epoch = static_cast<int64_t>(server.epoch());
  return absl::OkStatus();
}

}  // namespace embedserve
