#include "client/cluster/router.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "client/cluster/reads.h"
#include "client/cluster/write.h"
#include "client/transport.h"
#include "proto/random_id.h"
#include "proto/status.h"

namespace embedserve {
namespace {

using Reply = absl::StatusOr<WireMessage>;

template <class Request, class Use>
std::invoke_result_t<Use, Request> WithParsed(grpc::ByteBuffer& bytes, Use use) {
  google::protobuf::Arena arena;
  Request& request = *Request::default_instance().New(&arena);
  if (ParseMessage(bytes, request)) return use(request);
  return Invalid("the request is not a valid ", request.GetTypeName());
}

struct Dispatcher {
  // A refusal may be due to an old map, so it stands only if a new one would change nothing.
  template <class Attempt>
  std::invoke_result_t<Attempt, Errand&> Run(Deadline& deadline, Attempt attempt) const {
    for (MapHandle map = courier.maps().Current();;) {
      Errand errand(courier, *map, deadline);
      auto reply = attempt(errand);
      if (reply.ok() || IsLost(reply.status()) || !deadline.Check().ok()) return reply;
      absl::StatusOr<MapHandle> newer = courier.maps().Refresh(deadline);
      if (!newer.ok() && errand.missed_table()) {
        return Prefixed(newer.status(), reply.status().message(), ", as far as can be told: ");
      }
      if (!newer.ok() || !errand.Differs(**newer)) return reply;
      map = *std::move(newer);
    }
  }

  template <class Request>
  Reply Route(const Request& request, Deadline& deadline) {
    if constexpr (requires(Errand& errand) { RouteRead(request, errand); }) {
      return Run(deadline, [&](Errand& errand) { return RouteRead(request, errand); });
    } else {
      const v1::WriteId* id = nullptr;
      if constexpr (requires { request.write_id(); }) {
        if (request.has_write_id()) id = &request.write_id();
      }
      Write write(tickets, id);
      Reply reply = Run(deadline, [&](Errand& errand) -> Reply {
        if (!errand.map().read_only()) return RouteWrite(request, write, errand);
        return absl::FailedPreconditionError(
            "this server is a read-only follower; send writes to one without --follow");
      });
      return reply.ok() ? std::move(reply) : write.Explain(reply.status());
    }
  }

  // A response's field has the number of its request's.
  Reply Route(const v1::ExchangeRequest& request, Deadline& deadline) {
    ASSIGN_OR_RETURN(WireMessage reply, request.has_lookup()   ? Route(request.lookup(), deadline)
                                        : request.has_sample() ? Route(request.sample(), deadline)
                                                               : Route(request.push(), deadline));
    WireMessage response;
    response.AddMessage(request.call_case(), std::move(reply));
    return response;
  }

  template <class Request>
  Reply Parse(grpc::ByteBuffer& bytes, Deadline& deadline) {
    return WithParsed<Request>(bytes,
                               [&](const Request& request) { return Route(request, deadline); });
  }

  Courier& courier;
  Tickets tickets{RandomId()};
};

struct Routed {
  absl::string_view name;
  Reply (Dispatcher::*serve)(grpc::ByteBuffer&, Deadline&);
};

constexpr auto kMethods = std::to_array<Routed>({
    {"Exchange", &Dispatcher::Parse<v1::ExchangeRequest>},
    {"Lookup", &Dispatcher::Parse<v1::LookupRequest>},
    {"Sample", &Dispatcher::Parse<v1::SampleRequest>},
    {"BatchSample", &Dispatcher::Parse<v1::BatchSampleRequest>},
    {"Push", &Dispatcher::Parse<v1::PushRequest>},
    {"CommitStep", &Dispatcher::Parse<v1::CommitStepRequest>},
    {"MeasureStep", &Dispatcher::Parse<v1::MeasureStepRequest>},
    {"Upsert", &Dispatcher::Parse<v1::UpsertRequest>},
    {"BatchUpsert", &Dispatcher::Parse<v1::BatchUpsertRequest>},
    {"Erase", &Dispatcher::Parse<v1::EraseRequest>},
    {"SetSamplingWeights", &Dispatcher::Parse<v1::SetSamplingWeightsRequest>},
});

}  // namespace

struct Router::State : Dispatcher {};

Router::Router(Courier& courier) : state_(new State{{courier}}) {}

Router::~Router() = default;

bool Router::Routes(absl::string_view method) {
  return std::ranges::count(kMethods, method, &Routed::name) > 0;
}

Reply Router::Call(absl::string_view method, grpc::ByteBuffer& request, Deadline& deadline) {
  const auto* routed = std::ranges::find(kMethods, method, &Routed::name);
  if (routed == kMethods.end()) return absl::UnimplementedError(method);
  return (*state_.*routed->serve)(request, deadline);
}

Reply Router::Exchange(const v1::ExchangeRequest& request, Deadline& deadline) {
  return state_->Route(request, deadline);
}

absl::StatusOr<LookupResult> Router::Lookup(grpc::ByteBuffer& request, Deadline& deadline) {
  return WithParsed<v1::ExchangeRequest>(request, [&](const v1::ExchangeRequest& parsed) {
    return state_->Run(deadline,
                       [&](Errand& errand) { return RouteLookup(parsed.lookup(), errand); });
  });
}

// Pages cannot be taken back, so it starts with the newest map that can be had, and keeps to it.
absl::Status Router::Scan(const v1::ScanRequest& request, Deadline& deadline,
                          absl::FunctionRef<absl::Status(WireMessage)> on_page) {
  MapSource& maps = state_->courier.maps();
  const MapHandle map = maps.Refresh(deadline).value_or(maps.Current());
  Errand errand(state_->courier, *map, deadline);
  return RouteScan(request, errand, on_page);
}

absl::Status Router::Fill(const v1::ClusterMap& map, const v1::PlacedTable& table,
                          const v1::UpsertRequest& request, Deadline& deadline) {
  Errand errand(state_->courier, map, deadline);
  Write write(state_->tickets, nullptr);
  return RouteFill(table, request, write, errand);
}

}  // namespace embedserve
