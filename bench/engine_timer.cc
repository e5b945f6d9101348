// Times requests inside the server, without the transport: checking, routing and the kernels.
//
// Usage: embedserve_bench DEVICES. Each line of input is "METHOD FILE", where the file holds a
// serialised request. The answer is a line with the seconds that it took, or "error: ...". If the
// line goes on with a second file, that gets the serialised response.

#include <spdlog/spdlog.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "kernels/cpu/host.h"
#include "proto/status.h"
#include "server/batching/engine.h"
#include "server/rpc/process.h"
#include "server/rpc/replies.h"
#include "server/tables/lifecycle.h"
#include "server/tables/push.h"
#include "server/tables/reweigh.h"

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
absl::StatusOr<double> Time(Engine& engine, const std::string& in, const std::string& out) {
  const auto request = std::make_shared<Request>();
  std::ifstream file(in, std::ios::binary);
  if (!file || !request->ParseFromIstream(&file)) return Invalid("cannot read ", in);

  const auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const auto work, Prepare<Work>(request, engine.catalog()));
  absl::Status status;
  // With no other caller, the work runs before Submit returns.
  engine.Submit(*work, Caller{}, [&](const absl::Status& result) { status = result; });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  RETURN_IF_ERROR(status);

  if (out.empty()) return elapsed.count();
  std::vector<grpc::Slice> slices;
  if (!Encode(work->result()).Finish().Dump(&slices).ok()) return Invalid("no response");
  std::ofstream response(out, std::ios::binary);
  for (const grpc::Slice& slice : slices) {
    response << std::string_view(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  return elapsed.count();
}

absl::StatusOr<double> Time(Engine& engine, const std::string& line) {
  std::string method;
  std::string in;
  std::string out;
  std::istringstream(line) >> method >> in >> out;
  if (method == "CreateTable") return Time<CreateTable, v1::CreateTableRequest>(engine, in, out);
  if (method == "DropTable") return Time<DropTable, v1::DropTableRequest>(engine, in, out);
  if (method == "Lookup") return Time<Lookup, v1::LookupRequest>(engine, in, out);
  if (method == "Push") return Time<Push, v1::PushRequest>(engine, in, out);
  if (method == "Sample") return Time<Sample, v1::SampleRequest>(engine, in, out);
  if (method == "SetSamplingWeights") {
    return Time<Reweigh, v1::SetSamplingWeightsRequest>(engine, in, out);
  }
  return Invalid("unknown method ", method);
}

absl::Status Run(const char* devices) {
  ASSIGN_OR_RETURN(Shards shards, Shards::Open(devices, kernels::cpu::UsableCores()));
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Open(std::move(shards), {},
                                {.folder = "data",
                                 .durability = Durability::kSnapshot,
                                 .checkpoint_interval = absl::InfiniteDuration()}));
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const double seconds, Time(*engine, line));
    std::cout << seconds << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace embedserve::server

int main(int argc, char** argv) {
  spdlog::set_level(spdlog::level::off);
  embedserve::server::TuneProcess();
  const absl::Status status = embedserve::server::Run(argc > 1 ? argv[1] : "cpu");
  if (!status.ok()) std::cout << "error: " << status << '\n';
  return status.ok() ? 0 : 1;
}
