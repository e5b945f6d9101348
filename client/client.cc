// The client's life, its asynchronous calls, and the calls about tables and the server.
#include "embedserve/client.h"

#include <google/protobuf/wrappers.pb.h>

#include "client/client_state.h"
#include "client/fork_guard.h"
#include "client/task.h"
#include "proto/status.h"

namespace embedserve {

Client::Client(const std::string& address, ClientOptions options) {
  WatchForFork();
  if (Forked()) return;
  state_ = std::shared_ptr<ClientState>(new ClientState(address, std::move(options)),
                                        [](ClientState* state) {
                                          // In a child, closing the connections would close the
                                          // parent's, or hang.
                                          if (!Forked()) delete state;
                                        });
}

std::shared_ptr<Task> Client::Start(Task::Body run, CallOptions options) const {
  if (Forked()) return nullptr;
  auto task =
      std::make_shared<Task>(std::move(run), options.timeout.value_or(state_->options.timeout),
                             std::move(options.interrupted));
  state_->workers.Submit([task] { task->Run(); });
  return task;
}

absl::StatusOr<v1::TableInfo> Client::CreateTable(const v1::Table& table,
                                                  const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::CreateTableRequest request;
  *request.mutable_table() = table;
  v1::CreateTableResponse reply;
  RETURN_IF_ERROR(state_->Call({"CreateTable"}, Encode(request), deadline, reply));
  state_->dims.Add(reply.table().definition());
  return reply.table();
}

absl::StatusOr<v1::TableInfo> Client::GetTable(const std::string& table,
                                               const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  return state_->GetTable(table, deadline);
}

absl::StatusOr<std::vector<v1::TableInfo>> Client::ListTables(const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  ASSIGN_OR_RETURN(const v1::ListTablesResponse reply, state_->ListTables(deadline));
  return std::vector<v1::TableInfo>(reply.tables().begin(), reply.tables().end());
}

absl::Status Client::DropTable(const std::string& table, const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::DropTableRequest request;
  request.set_table(table);
  v1::DropTableResponse reply;
  absl::Status status = state_->Write("DropTable", deadline, [&](const v1::WriteId& id) {
    *request.mutable_write_id() = id;
    return state_->Call({"DropTable", Method::kAttempt}, Encode(request), deadline, reply);
  });
  state_->DoubtTables();
  return status;
}

absl::StatusOr<v1::TableInfo> Client::QuantizeTable(const QuantizeRequest& request,
                                                    const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  v1::QuantizeTableRequest message;
  message.set_table(request.table);
  message.set_into(request.into);
  message.set_dtype(request.dtype);
  message.set_replace(request.replace);
  v1::QuantizeTableResponse reply;
  RETURN_IF_ERROR(state_->Write("QuantizeTable", deadline, [&](const v1::WriteId& id) {
    *message.mutable_write_id() = id;
    return state_->Call({"QuantizeTable", Method::kAttempt}, Encode(message), deadline, reply);
  }));
  return state_->GetTable(request.into, deadline);
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus(const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  return state_->GetStatus(deadline);
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  ASSIGN_OR_RETURN(Deadline deadline, ClientState::Begin(state_.get(), options));
  // On the wire, the request is one string (the service, or none) and the reply one enum.
  constexpr int kServing = 1;
  google::protobuf::Int32Value reply;
  RETURN_IF_ERROR(state_->Call({"/grpc.health.v1.Health/Check", Method::kOnce},
                               Encode(google::protobuf::StringValue()), deadline, reply));
  if (reply.value() != kServing) return absl::UnavailableError("the server is not serving");
  return absl::OkStatus();
}

}  // namespace embedserve
