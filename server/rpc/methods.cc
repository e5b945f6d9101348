#include "server/rpc/methods.h"

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "proto/status.h"
#include "server/rpc/answer.h"
#include "server/rpc/pollers.h"
#include "server/rpc/replies.h"
#include "server/tables/definition.h"
#include "server/tables/hashed/erase.h"
#include "server/tables/lifecycle.h"
#include "server/tables/quantize.h"
#include "server/tables/reweigh.h"
#include "server/tables/upsert.h"

namespace embedserve::server {
namespace {

void ServeLookup(const SharedBuffers& shared, const std::shared_ptr<v1::LookupRequest>& request,
                 const Answer& answer) {
  const auto prepare = [&]() -> absl::StatusOr<std::unique_ptr<Lookup>> {
    RETURN_IF_ERROR(shared.CopyIn(*request));
    ASSIGN_OR_RETURN(auto lookup, Lookup::Prepare(*request, answer.engine.catalog()));
    if (request->has_into()) {
      ASSIGN_OR_RETURN(auto memory, shared.Output(request->into(), lookup->value_bytes()));
      lookup->WriteInto(std::move(memory));
    }
    return lookup;
  };
  answer.After(prepare(), request, [&request = *request](const Lookup::Result& result) {
    return Encode(result, request.has_into() ? &request.into() : nullptr);
  });
}

void ServePush(const SharedBuffers& shared, const std::shared_ptr<v1::PushRequest>& request,
               const Answer& answer) {
  if (const absl::Status copied = shared.CopyIn(*request); !copied.ok()) return answer.Fail(copied);
  QueuePush(request, answer);
}

void ServeMeasure(const Shared<v1::MeasureStepRequest>& request, const Answer& answer) {
  answer.engine.Measure(*request, AnswerMeasure(answer));
}

void ServeCommit(const Shared<v1::CommitStepRequest>& request, const Answer& answer) {
  answer.engine.Commit(request, answer.call->caller(), AnswerCommit(answer));
}

void ServeCreate(const Shared<v1::CreateTableRequest>& request, const Answer& answer) {
  if (const absl::Status whole = CheckWhole(request->table()); !whole.ok())
    return answer.Fail(whole);
  Queue<CreateTable>(request, answer);
}

// A slow call on the store.
template <class Request, auto kMethod>
void OnStore(const Shared<Request>& request, const Answer& answer) {
  answer.engine.WithStore([request, answer](Store& store) {
    const absl::Status wanted = answer.call->caller().Check(absl::Now());
    if (!wanted.ok()) return answer.Fail(wanted);
    answer.With((store.*kMethod)(*request));
  });
}

absl::StatusOr<v1::ListSnapshotsResponse> ListSnapshots(const v1::ListSnapshotsRequest& /*request*/,
                                                        const Engine& engine) {
  return engine.store().ListSnapshots();
}

absl::StatusOr<v1::GetTableResponse> GetTable(const v1::GetTableRequest& request,
                                              const Engine& engine) {
  ASSIGN_OR_RETURN(const TableHandle table, engine.catalog().Find(request.table()));
  v1::GetTableResponse response;
  *response.mutable_table() = engine.catalog().Describe(*table);
  return response;
}

absl::StatusOr<v1::ListTablesResponse> ListTables(const v1::ListTablesRequest& /*request*/,
                                                  const Engine& engine) {
  RETURN_IF_ERROR(engine.catalog().available());
  v1::ListTablesResponse response;
  for (const TableHandle& table : engine.catalog().List()) {
    *response.add_tables() = engine.catalog().Describe(*table);
  }
  return response;
}

void ServeStatus(const std::string& local_socket, const Answer& answer) {
  const Engine* engine = &answer.engine;
  v1::GetStatusResponse status = Engine::Status(engine->catalog().shards(), {&engine, 1});
  status.set_local_socket(local_socket);
  status.set_role(NameOf(answer.call->role));
  answer.send(*answer.call, Encode(status));
}

// The next page is read only once the last is on its way, so a slow client holds one page.
void SendPages(Engine& engine, const CallHandle& call, const std::shared_ptr<Scan>& scan) {
  if (scan->done()) return call->Finish(absl::OkStatus());
  Pollers::StepAside();
  const auto send = [&engine, scan](Call& to, WireMessage page) {
    to.Send(std::move(page), [&engine, &to, scan](bool sent) {
      if (sent) SendPages(engine, to.shared_from_this(), scan);
    });
  };
  Answer{engine, call, send}.After<ScanPage>(scan->Next());
}

void ServeScan(const Shared<v1::ScanRequest>& request, const Answer& answer) {
  absl::StatusOr<Scan> scan = Scan::Prepare(*request, answer.engine.catalog());
  if (!scan.ok()) return answer.Fail(scan.status());
  SendPages(answer.engine, answer.call, std::make_shared<Scan>(*std::move(scan)));
}

void ServeExchange(Engine& engine, OpenStreams& streams, const SharedBuffers& shared,
                   const CallHandle& call) {
  streams.ReceiveNext(call, absl::OkStatus(), [&engine, &streams, &shared, &stream = *call] {
    const auto request = Parse<v1::ExchangeRequest>(stream);
    if (request == nullptr) return;
    // A response's field has the number of its request's.
    const auto send = [&engine, &streams, &shared, field = request->call_case()](
                          Call& to, WireMessage reply) {
      WireMessage response;
      response.AddMessage(field, std::move(reply));
      to.Send(std::move(response), [&engine, &streams, &shared, &to](bool sent) {
        if (sent) ServeExchange(engine, streams, shared, to.shared_from_this());
      });
    };
    const Answer answer{engine, stream.shared_from_this(), send};
    if (!request->has_lookup()) Pollers::StepAside();
    if (const absl::Status may = AdmitExchange(stream, *request); !may.ok()) {
      return answer.Fail(may);
    }
    if (request->has_lookup()) {
      ServeLookup(shared, {request, request->mutable_lookup()}, answer);
    } else if (request->has_push()) {
      ServePush(shared, {request, request->mutable_push()}, answer);
    } else {
      Queue<Sample, v1::SampleRequest>({request, &request->sample()}, answer);
    }
  });
}

void CommitImport(Engine& engine, const CallHandle& call, const std::shared_ptr<Import>& import) {
  engine.WithStore([&engine, call, import](Store& store) {
    absl::Status status = call->caller().Check(absl::Now());
    if (status.ok()) status = store.Adopt(*import);
    if (!status.ok()) return call->Finish(status);
    v1::ImportTableResponse response;
    *response.mutable_table() = engine.catalog().Describe(*import->table());
    call->SendLast(Encode(response));
  });
}

void ServeImport(Engine& engine, OpenStreams& streams, const CallHandle& handle,
                 const std::shared_ptr<Import>& import) {
  streams.ReceiveNext(handle, Import::Unfinished(), [&engine, &streams, &stream = *handle, import] {
    const Shared<v1::ImportTableRequest> request = Parse<v1::ImportTableRequest>(stream);
    if (request == nullptr) return;
    engine.InBackground([&engine, &streams, call = stream.shared_from_this(), import, request] {
      const absl::Status status = import->Add(*request, engine.catalog());
      if (!status.ok()) return call->Finish(status);
      if (request->commit()) return CommitImport(engine, call, import);
      ServeImport(engine, streams, call, import);
    });
  });
}

// A method that takes one request.
template <class Request>
Method Single(Engine& engine,
              const std::function<void(const std::shared_ptr<Request>&, const Answer&)>& serve) {
  return [&engine, serve](const CallHandle& handle) {
    handle->ReceiveOnly([&engine, serve, &call = *handle] {
      if constexpr (!std::is_same_v<Request, v1::LookupRequest>) Pollers::StepAside();
      if (const std::shared_ptr<Request> request = Parse<Request>(call)) {
        serve(request, {engine, call.shared_from_this(), &Call::SendLast});
      }
    });
  };
}

template <class Request>
Method Single(Engine& engine, void (*serve)(const Shared<Request>&, const Answer&)) {
  return Single<Request>(
      engine, std::function<void(const std::shared_ptr<Request>&, const Answer&)>(serve));
}

// A read that is bound to be shed is refused unheard, which costs the server least.
Method Screened(Engine& engine, Method method) {
  return [&engine, method = std::move(method)](const CallHandle& call) {
    const absl::Status status = engine.ScreenRead(call->caller());
    status.ok() ? method(call) : call->Finish(status);
  };
}

// One that is answered at once.
template <class Request, auto kFunction>
void Describe(const Shared<Request>& request, const Answer& answer) {
  answer.With(kFunction(*request, answer.engine));
}

}  // namespace

std::map<std::string, Method> Methods(Engine& engine, OpenStreams& streams,
                                      const SharedBuffers& shared,
                                      const std::string& local_socket) {
  const auto status = [local_socket](const auto& /*request*/, const Answer& answer) {
    ServeStatus(local_socket, answer);
  };
  const auto lookup = std::bind_front(ServeLookup, std::cref(shared));
  const auto exchange = [&engine, &streams, &shared](const CallHandle& call) {
    streams.Add(call);
    ServeExchange(engine, streams, shared, call);
  };
  const auto import = [&engine, &streams](const CallHandle& call) {
    streams.Add(call);
    ServeImport(engine, streams, call, std::make_shared<Import>());
  };
  return {
      {"CreateTable", Single(engine, ServeCreate)},
      {"GetTable", Single(engine, Describe<v1::GetTableRequest, GetTable>)},
      {"ListTables", Single(engine, Describe<v1::ListTablesRequest, ListTables>)},
      {"DropTable", Single(engine, Queue<DropTable, v1::DropTableRequest>)},
      {"GetStatus", Single<v1::GetStatusRequest>(engine, status)},
      {"Upsert", Single(engine, Queue<Upsert, v1::UpsertRequest>)},
      {"BatchUpsert", Single(engine, Queue<Upsert, v1::BatchUpsertRequest>)},
      {"Erase", Single(engine, Queue<Erase, v1::EraseRequest>)},
      {"QuantizeTable", Single(engine, Queue<QuantizeTable, v1::QuantizeTableRequest>)},
      {"ImportTable", import},
      {"Scan", Single(engine, ServeScan)},
      {"Lookup", Screened(engine, Single<v1::LookupRequest>(engine, lookup))},
      {"SetSamplingWeights", Single(engine, Queue<Reweigh, v1::SetSamplingWeightsRequest>)},
      {"Sample", Screened(engine, Single(engine, Queue<Sample, v1::SampleRequest>))},
      {"BatchSample", Screened(engine, Single(engine, Queue<BatchSample, v1::BatchSampleRequest>))},
      {"Push", Single<v1::PushRequest>(engine, std::bind_front(ServePush, std::cref(shared)))},
      {"CommitStep", Single(engine, ServeCommit)},
      {"MeasureStep", Single(engine, ServeMeasure)},
      {"CreateSnapshot",
       Single(engine, OnStore<v1::CreateSnapshotRequest, &Store::CreateSnapshot>)},
      {"RestoreSnapshot", Single(engine, OnStore<v1::RestoreSnapshotRequest, &Store::Restore>)},
      {"ListSnapshots", Single(engine, Describe<v1::ListSnapshotsRequest, ListSnapshots>)},
      {"DeleteSnapshot",
       Single(engine, OnStore<v1::DeleteSnapshotRequest, &Store::DeleteSnapshot>)},
      {"Exchange", exchange},
  };
}

}  // namespace embedserve::server
