// An operator's calls on a cluster.
#include "client/client_state.h"
#include "proto/status.h"

namespace embedserve {
namespace {

absl::Status CallCluster(ClientState* state, absl::string_view method,
                         const google::protobuf::Message& request, const CallOptions& options,
                         google::protobuf::Message& reply) {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state, options));
  const std::string path = absl::StrCat("/embedserve.v1.ClusterService/", method);
  absl::Status status = state->Call({path}, Encode(request), deadline, reply);
  if (!absl::IsUnimplemented(status)) return status;
  return absl::FailedPreconditionError("the server runs alone, and is in no cluster");
}

}  // namespace

absl::StatusOr<v1::DescribeClusterResponse> Client::DescribeCluster(
    const CallOptions& options) const {
  v1::DescribeClusterResponse reply;
  RETURN_IF_ERROR(
      CallCluster(state_.get(), "DescribeCluster", v1::DescribeClusterRequest(), options, reply));
  return reply;
}

absl::Status Client::DrainServer(const std::string& address, bool undo,
                                 const CallOptions& options) const {
  v1::DrainServerRequest request;
  request.set_address(address);
  request.set_undo(undo);
  v1::DrainServerResponse reply;
  return CallCluster(state_.get(), "DrainServer", request, options, reply);
}

absl::StatusOr<std::vector<std::string>> Client::AbandonCell(int cell, bool confirm,
                                                             const CallOptions& options) const {
  v1::AbandonCellRequest request;
  request.set_cell(cell);
  request.set_confirm(confirm);
  v1::AbandonCellResponse reply;
  RETURN_IF_ERROR(CallCluster(state_.get(), "AbandonCell", request, options, reply));
  return std::vector<std::string>(reply.dropped_tables().begin(), reply.dropped_tables().end());
}

}  // namespace embedserve
