#include "server/cluster/front.h"

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include "proto/overload.h"
#include "server/cluster/cluster_import.h"
#include "server/cluster/overview.h"
#include "server/cluster/placement_calls.h"
#include "server/cluster/snapshot_calls.h"
#include "server/cluster/table_calls.h"
#include "server/rpc/answer.h"
#include "server/storage/shutdown.h"

namespace embedserve::server {
namespace {

// Does the work for a call's latest request. It may wait. Unless it fails, it answers the call.
using Work = std::function<absl::Status(const CallHandle&, Deadline&)>;

void Begin(Node& node, const CallHandle& call, const Work& work) {
  // Its tensors are held as they came, parsed, and cut into parts. The call charges for the rest.
  absl::StatusOr<kernels::Charge> charge = node.engines().shards.request_budget()->Take(
      3 * static_cast<int64_t>(call->request().Length()));
  if (!charge.ok()) return call->Finish(Overloaded(charge.status().message()));
  node.callers.Submit(
      [&node, call, work, held = std::make_shared<kernels::Charge>(*std::move(charge))] {
        Deadline deadline = node.DeadlineOf(call);
        const absl::Status status = work(call, deadline);
        if (status.ok()) return;
        call->Finish(absl::IsCancelled(status) && node.closing() ? ShuttingDown() : status);
      });
}

Method Single(Node& node, const Work& work) {
  return [&node, work](const CallHandle& handle) {
    handle->ReceiveOnly(
        [&node, work, &call = *handle] { Begin(node, call.shared_from_this(), work); });
  };
}

template <class Request, class Response>
Method Single(Node& node, absl::StatusOr<Response> (*function)(Node&, const Request&, Deadline&)) {
  return Single(node,
                [&node, function](const CallHandle& call, Deadline& deadline) -> absl::Status {
                  const Shared<Request> request = Parse<Request>(*call);
                  if (request == nullptr) return absl::OkStatus();
                  ASSIGN_OR_RETURN(const Response response, function(node, *request, deadline));
                  call->SendLast(Encode(response));
                  return absl::OkStatus();
                });
}

Method Routed(Node& node, const std::string& method) {
  return Single(node, [&node, method](const CallHandle& call, Deadline& deadline) -> absl::Status {
    ASSIGN_OR_RETURN(WireMessage response, node.router().Call(method, call->request(), deadline));
    call->SendLast(std::move(response));
    return absl::OkStatus();
  });
}

// The next page is read only once the last is on its way.
absl::Status ServeScan(Node& node, const CallHandle& call, Deadline& deadline) {
  const Shared<v1::ScanRequest> request = Parse<v1::ScanRequest>(*call);
  if (request == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(node.router().Scan(*request, deadline, [&](WireMessage page) {
    const auto sent = std::make_shared<std::promise<bool>>();
    std::future<bool> result = sent->get_future();
    call->Send(std::move(page), [sent](bool ok) { sent->set_value(ok); });
    return result.get() ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  }));
  call->Finish(absl::OkStatus());
  return absl::OkStatus();
}

void ServeExchange(Node& node, OpenStreams& streams, const CallHandle& handle) {
  const auto work = [&node, &streams](const CallHandle& call, Deadline& deadline) -> absl::Status {
    const auto request = Parse<v1::ExchangeRequest>(*call);
    if (request == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(AdmitExchange(*call, *request));
    ASSIGN_OR_RETURN(WireMessage response, node.router().Exchange(*request, deadline));
    call->Send(std::move(response), [&node, &streams, &stream = *call](bool sent) {
      if (sent) ServeExchange(node, streams, stream.shared_from_this());
    });
    return absl::OkStatus();
  };
  streams.ReceiveNext(handle, absl::OkStatus(), [&node, work, &call = *handle] {
    Begin(node, call.shared_from_this(), work);
  });
}

void ServeImport(Node& node, OpenStreams& streams, const CallHandle& handle,
                 const std::shared_ptr<ClusterImport>& import) {
  const auto work = [&node, &streams, import](const CallHandle& call,
                                              Deadline& deadline) -> absl::Status {
    const auto request = Parse<v1::ImportTableRequest>(*call);
    if (request == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto response, import->Add(*request, deadline));
    response ? call->SendLast(Encode(*response)) : ServeImport(node, streams, call, import);
    return absl::OkStatus();
  };
  streams.ReceiveNext(handle, Import::Unfinished(), [&node, work, &call = *handle] {
    Begin(node, call.shared_from_this(), work);
  });
}

}  // namespace

Service EmbeddingFront(Node& node, OpenStreams& streams) {
  const auto status = [&node](const CallHandle& call, Deadline& /*deadline*/) {
    v1::GetStatusResponse response = StatusOf(node);
    response.set_role(NameOf(call->role));
    call->SendLast(Encode(response));
    return absl::OkStatus();
  };
  const auto exchange = [&node, &streams](const CallHandle& call) {
    streams.Add(call);
    ServeExchange(node, streams, call);
  };
  const auto import = [&node, &streams](const CallHandle& call) {
    streams.Add(call);
    ServeImport(node, streams, call, std::make_shared<ClusterImport>(node));
  };
  Service service{v1::LookupRequest::descriptor()->file()->service(0),
                  {{"CreateTable", Single(node, CreateInCluster)},
                   {"GetTable", Single(node, GetInCluster)},
                   {"ListTables", Single(node, ListInCluster)},
                   {"DropTable", Single(node, DropInCluster)},
                   {"QuantizeTable", Single(node, QuantizeInCluster)},
                   {"GetStatus", Single(node, status)},
                   {"ImportTable", import},
                   {"Scan", Single(node, std::bind_front(ServeScan, std::ref(node)))},
                   {"CreateSnapshot", Single(node, SaveCluster)},
                   {"RestoreSnapshot", Single(node, RestoreCluster)},
                   {"ListSnapshots", Single(node, ListSaved)},
                   {"DeleteSnapshot", Single(node, DeleteSaved)},
                   {"Exchange", exchange}}};
  for (int i = 0; i < service.schema->method_count(); ++i) {
    const std::string name(service.schema->method(i)->name());
    if (Router::Routes(name)) service.methods.emplace(name, Routed(node, name));
  }
  return service;
}

Service ClusterFront(Node& node) {
  return {v1::GetMapRequest::descriptor()->file()->service(0),
          {{"GetMap", Single(node, GetMap)},
           {"DescribeCluster", Single(node, DescribeCluster)},
           {"DrainServer", Single(node, DrainServer)},
           {"AbandonCell", Single(node, AbandonCell)}}};
}

}  // namespace embedserve::server
