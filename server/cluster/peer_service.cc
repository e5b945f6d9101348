#include <memory>

#include "server/cluster/cell_service.h"
#include "server/rpc/answer.h"

namespace embedserve::server {
namespace {

absl::StatusOr<peer::Response> Respond(Node& node, const peer::Request& request) {
  if (request.member() != node.id())
    return absl::UnavailableError("another server has its address");
  if (request.kind_case() == peer::Request::KIND_NOT_SET) {
    peer::Response response;
    for (const auto& copy : node.Copies()) *response.add_copies() = copy;
    return response;
  }
  const CellHandle cell = node.cell(request.cell());
  if (cell == nullptr) return absl::UnavailableError("it has no copy of the cell yet");
  return cell->replica().Serve(request);
}

void Serve(Node& node, OpenStreams& streams, const CallHandle& handle) {
  streams.ReceiveNext(handle, absl::OkStatus(), [&node, &streams, &stream = *handle] {
    const std::shared_ptr<const peer::Request> request = Parse<peer::Request>(stream);
    if (request == nullptr) return;
    const auto answer = [&node, &streams, call = stream.shared_from_this(), request] {
      const absl::StatusOr<peer::Response> response = Respond(node, *request);
      if (!response.ok()) return call->Finish(response.status());
      call->Send(Encode(*response), [&node, &streams, &to = *call](bool sent) {
        if (sent) Serve(node, streams, to.shared_from_this());
      });
    };
    request->has_pulse() ? answer() : node.copies.Submit(answer);
  });
}

}  // namespace

Service PeerService(Node& node, OpenStreams& streams) {
  const auto ask = [&node, &streams](const CallHandle& call) {
    streams.Add(call);
    Serve(node, streams, call);
  };
  return {peer::Request::descriptor()->file()->service(0), {{"Ask", ask}}};
}

}  // namespace embedserve::server
