// embedserve._native: the C++ client's calls, each with keyword arguments only.
#include <nanobind/stl/map.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/python/native/convert.h"
#include "client/python/native/interpreter.h"
#include "client/python/native/join.h"
#include "embedserve/client.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve::python {
namespace {

using std::optional;
using std::string;

template <class Method, class... Request>
auto Call(const Client& client, Method method, const Request&... request) {
  return BlockingCall().Run(
      [&](const CallOptions& options) { return (client.*method)(request..., options); });
}

template <class Message>
nb::list ToList(const std::vector<Message>& messages) {
  nb::list list;
  for (const Message& message : messages) list.append(ToPython(message));
  return list;
}

absl::Duration GetSeconds(const Arguments& in, const char* name) {
  const auto seconds = in.Get<double>(name);
  if (seconds > 0) return absl::Seconds(seconds);
  Raise(Invalid(name, " must be a positive number of seconds, not ", seconds));
}

Client MakeClient(const Arguments& in) {
  return Client(in.Get<string>("address"), {.token = in.Get<string>("token"),
                                            .tls_roots = in.Get<optional<string>>("tls_roots"),
                                            .tls_certificate = in.Get<string>("tls_certificate"),
                                            .tls_key = in.Get<string>("tls_key"),
                                            .timeout = GetSeconds(in, "timeout"),
                                            .retry_for = GetSeconds(in, "retry_for"),
                                            .shared_memory = in.Get<bool>("shared_memory"),
                                            .direct = in.Get<bool>("direct")});
}

Features MakeFeatures(const nb::list& features) {
  Features made;
  for (const nb::handle feature : features) {
    const Arguments in(nb::cast<nb::dict>(feature));
    made.list.push_back({in.Get<string>("table"), static_cast<v1::Pooling>(in.Get<int>("pooling")),
                         in.Get<optional<int64_t>>("bags")});
  }
  return made;
}

nb::object Lookup(const Client& client, Arguments& in) {
  const LookupRequest request = {in.GetBatch(), in.GetDtype(),
                                 static_cast<v1::Miss>(in.Get<int>("miss"))};
  const LookupResult out = Call(client, &Client::Lookup, request);
  return nb::make_tuple(ToPython(out.values), ToPython(out.lengths), ToPython(out.found));
}

nb::object Push(const Client& client, Arguments& in) {
  const PushRequest request = {in.GetBatch(), in.View("gradients"), in.Get<optional<double>>("lr")};
  return nb::cast(Call(client, &Client::Push, request).saturated);
}

// The request views the arrays that `pushes` holds.
StepRequest GetStep(const Arguments& in, std::deque<Arguments>& pushes) {
  StepRequest request = {.step_id = in.Get<optional<uint64_t>>("step_id"),
                         .rank = in.Get<int>("rank"),
                         .world_size = in.Get<int>("world_size"),
                         .rank_timeout = GetSeconds(in, "rank_timeout"),
                         .overflowed = in.Get<bool>("overflowed"),
                         .failure = in.Get<optional<string>>("failure").value_or("")};
  for (const nb::handle each : in["pushes"]) {
    Arguments& push = pushes.emplace_back(nb::cast<nb::dict>(each));
    request.pushes.push_back({push.GetBatch(), push.View("gradients")});
  }
  return request;
}

nb::object Step(const Client& client, Arguments& in) {
  std::deque<Arguments> pushes;
  StepRequest request = GetStep(in, pushes);
  request.learning_rates = in.Get<std::map<string, double>>("learning_rates");
  request.scale = in.Get<double>("scale");
  request.staged = in.Get<optional<int>>("staged");
  return nb::cast(Call(client, &Client::Step, request).skipped);
}

nb::object MeasureStep(const Client& client, Arguments& in) {
  std::deque<Arguments> pushes;
  StepRequest request = GetStep(in, pushes);
  request.norm_type = in.Get<double>("norm_type");
  const MeasureResult out = Call(client, &Client::MeasureStep, request);
  return nb::make_tuple(out.norm, out.staged);
}

nb::object Sample(const Client& client, Arguments& in) {
  const SampleRequest request = {.table = in.Get<string>("table"),
                                 .count = in.Get<int64_t>("count"),
                                 .seed = in.Get<optional<uint64_t>>("seed"),
                                 .distinct = !in.Get<bool>("replacement"),
                                 .exclude = in.View("exclude"),
                                 .include_rows = in.Get<bool>("include_rows"),
                                 .given_ids = in.View("given_ids"),
                                 .weights = in.View("weights"),
                                 .lengths = in.View("lengths")};
  const SampleResult out = Call(client, &Client::Sample, request);
  return nb::make_tuple(ToPython(out.ids), ToPython(out.log_probs), ToPython(out.rows),
                        ToPython(out.given_log_probs));
}

void Scan(const Client& client, Arguments& in) {
  BlockingCall call;
  const auto consume = [&](const ScanResult& out) {
    return call.InPython([&] {
      in["consume"](ToPython(out.ids), ToPython(out.rows), ToPython(out.optimizer_state));
    });
  };
  const ScanRequest request = {
      {in.Get<string>("table")}, in.Get<bool>("optimizer_state"), in.GetDtype(), consume};
  call.Run([&](const CallOptions& options) { return client.Scan(request, options); });
}

// `count` entries along the first dimension of an array from Python, which may be absent.
ArrayView Slice(const ArrayView& array, int64_t first, int64_t count) {
  if (!array.present()) return array;
  Extents shape = array.shape();
  shape[0] = count;
  return {array.dtype(), static_cast<const char*>(array.data()) + first * array.byte_strides()[0],
          shape, array.byte_strides()};
}

nb::object ImportTable(const Client& client, Arguments& in) {
  constexpr int64_t kBlockBytes = 4 << 20;
  const ArrayView rows = in.View("rows");
  const ArrayView ids = in.View("ids");
  if (rows.shape().size() != 2) Raise(Invalid("rows must have two dimensions"));
  if (ids.present() && ids.shape() != Extents{rows.shape()[0]}) {
    Raise(Invalid("ids must be 1-D, with one for each of the ", rows.shape()[0], " rows"));
  }
  const int64_t dim = rows.shape()[1];
  const int64_t block = kBlockBytes / std::max<int64_t>(dim * ElementSize(rows.dtype()), 1) + 1;
  int64_t sent = 0;
  const auto next_rows = [&]() -> absl::StatusOr<ImportChunk> {
    const int64_t count = std::min(block, rows.shape()[0] - sent);
    if (count == 0) return ImportChunk();
    const int64_t first = std::exchange(sent, sent + count);
    return ImportChunk{Slice(rows, first, count), Slice(ids, first, count)};
  };
  const ImportRequest request = {in.GetDefinition(), in.Get<bool>("replace"), next_rows};
  return ToPython(Call(client, &Client::ImportTable, request));
}

void DefineClient(const nb::module_& module) {
  nb::class_<Client> type(module, "Client");
  type.def("__init__", [](Client* self, const nb::kwargs& values) {
    new (self) Client(MakeClient(Arguments(values)));
  });
  const auto define = [&]<class Result>(const char* name,
                                        Result (*method)(const Client&, Arguments&)) {
    type.def(name, [method](const Client& client, const nb::kwargs& values) {
      Arguments in(values);
      return method(client, in);
    });
  };
  define("lookup", Lookup);
  define("push", Push);
  define("step", Step);
  define("measure_step", MeasureStep);
  define("sample", Sample);
  define("scan", Scan);
  define("import_table", ImportTable);

#define EMBEDSERVE_DEFINE(name, expression) \
  define(name, +[](const Client& client, [[maybe_unused]] Arguments& in) { return expression; })

  EMBEDSERVE_DEFINE("upsert",
                    Call(client, &Client::Upsert,
                         UpsertRequest{in.Get<string>("table"), in.View("ids"), in.View("rows")})
                        .saturated);
  EMBEDSERVE_DEFINE(
      "set_sampling_weights",
      Call(client, &Client::SetSamplingWeights,
           SetSamplingWeightsRequest{in.Get<string>("table"), in.View("ids"), in.View("weights"),
                                     in.Get<bool>("skip_missing")}));
  EMBEDSERVE_DEFINE(
      "erase", Call(client, &Client::Erase, EraseRequest{in.Get<string>("table"), in.View("ids")}));
  EMBEDSERVE_DEFINE("quantize_table",
                    ToPython(Call(client, &Client::QuantizeTable,
                                  QuantizeRequest{in.Get<string>("table"), in.Get<string>("name"),
                                                  in.GetDtype(), in.Get<bool>("replace")})));
  EMBEDSERVE_DEFINE("create_table",
                    ToPython(Call(client, &Client::CreateTable, in.GetDefinition())));
  EMBEDSERVE_DEFINE("get_table", ToPython(Call(client, &Client::GetTable, in.Get<string>("name"))));
  EMBEDSERVE_DEFINE("list_tables", ToList(Call(client, &Client::ListTables)));
  EMBEDSERVE_DEFINE("drop_table", Call(client, &Client::DropTable, in.Get<string>("name")));
  EMBEDSERVE_DEFINE("status", ToPython(Call(client, &Client::GetStatus)));
  EMBEDSERVE_DEFINE("create_snapshot",
                    ToPython(Call(client, &Client::CreateSnapshot, in.Get<string>("name"),
                                  in.Get<bool>("overwrite"))));
  EMBEDSERVE_DEFINE("restore_snapshot",
                    ToPython(Call(client, &Client::RestoreSnapshot, in.Get<string>("name"),
                                  in.Get<optional<uint64_t>>("id"))));
  EMBEDSERVE_DEFINE("list_snapshots", ToList(Call(client, &Client::ListSnapshots)));
  EMBEDSERVE_DEFINE("delete_snapshot",
                    Call(client, &Client::DeleteSnapshot, in.Get<string>("name")));
  EMBEDSERVE_DEFINE("accept_restore", Call(client, &Client::AcceptRestore));
#undef EMBEDSERVE_DEFINE
}

}  // namespace
}  // namespace embedserve::python

NB_MODULE(_native, module) {
  namespace python = embedserve::python;
  // A client that a daemon thread or a global holds at exit is no leak worth a report.
  nanobind::set_leak_warnings(false);
  // Debian builds Abseil with this debugging aid on, at a cost to every lock. The wheel has its own
  // copy.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  module.attr("version") = EMBEDSERVE_VERSION;
  const nanobind::class_<python::Features> features(module, "Features");
  module.def("prepare", python::MakeFeatures);
  module.def("join", python::Join);
  module.def("from_dlpack", python::FromDlpack);
  python::DefineClient(module);
}
