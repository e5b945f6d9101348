// Times requests inside the server, without the transport: checking, routing and the kernels.
//
// Usage: bench_engine DEVICES, in an empty folder. A step's result is the serialised response.

#include <spdlog/spdlog.h>

#include <fstream>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "bench/driver.h"
#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/batching/engine.h"
#include "server/process.h"
#include "server/rpc/replies.h"
#include "server/tables/lifecycle.h"
#include "server/tables/push.h"
#include "server/tables/reweigh.h"
#include "server/tables/upsert.h"

namespace embedserve::server {
namespace {

template <class Work, class Request>
absl::StatusOr<std::unique_ptr<Work>> Prepare(const std::shared_ptr<Request>& request,
                                              const Catalog& catalog) {
  if constexpr (std::is_same_v<Work, Push>) {
    ASSIGN_OR_RETURN(auto gradients, Gradients::Parse(request, catalog));
    return Push::Prepare(std::move(gradients), catalog);
  } else {
    return Work::Prepare(*request, catalog);
  }
}

template <class Work, class Request>
absl::StatusOr<double> Time(Engine& engine, const bench::Step& step) {
  ASSIGN_OR_RETURN(const auto request, step.Read<Request>());

  const bench::Stopwatch watch;
  ASSIGN_OR_RETURN(const auto work, Prepare<Work>(request, engine.catalog()));
  absl::Status status;
  // With no other caller, the work runs before Submit returns.
  engine.Submit(*work, Caller{}, [&](const absl::Status& result) { status = result; });
  const double seconds = watch.Seconds();
  RETURN_IF_ERROR(status);

  if (!step.wants_result()) return seconds;
  std::vector<grpc::Slice> slices;
  if (!Encode(work->result()).Finish().Dump(&slices).ok()) return Invalid("no response");
  std::ofstream response(step.out, std::ios::binary);
  for (const grpc::Slice& slice : slices) {
    response << std::string_view(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  return seconds;
}

absl::StatusOr<double> Time(Engine& engine, const bench::Step& step) {
  if (step.method == "CreateTable") return Time<CreateTable, v1::CreateTableRequest>(engine, step);
  if (step.method == "DropTable") return Time<DropTable, v1::DropTableRequest>(engine, step);
  if (step.method == "Upsert") return Time<Upsert, v1::UpsertRequest>(engine, step);
  if (step.method == "Lookup") return Time<Lookup, v1::LookupRequest>(engine, step);
  if (step.method == "Push") return Time<Push, v1::PushRequest>(engine, step);
  if (step.method == "Sample") return Time<Sample, v1::SampleRequest>(engine, step);
  if (step.method == "SetSamplingWeights") {
    return Time<Reweigh, v1::SetSamplingWeightsRequest>(engine, step);
  }
  return Invalid("unknown method ", step.method);
}

absl::Status Run(const char* devices) {
  ASSIGN_OR_RETURN(Shards shards, Shards::Open(devices, kernels::cpu::UsableCores()));
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Open(std::move(shards), {},
                                {.folder = "data",
                                 .durability = Durability::kSnapshot,
                                 .checkpoint_interval = absl::InfiniteDuration()}));
  return bench::Drive([&](const bench::Step& step) { return Time(*engine, step); });
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) {
  spdlog::set_level(spdlog::level::off);
  embedserve::server::TuneProcess(embedserve::kernels::cpu::UsableCores());
  return embedserve::bench::ExitCode(embedserve::server::Run(argc > 1 ? argv[1] : "cpu"));
}
