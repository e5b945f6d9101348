// Requests of every kind, checked and run on a few small tables.
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/small_server.h"

namespace embedserve::fuzz {
namespace {

bool OnlyReads(const Request& request) {
  return request.has_lookup() || request.has_sample() || request.has_batch_sample() ||
         request.has_scan() || request.push().has_piece() || request.has_measure_step() ||
         request.has_create_snapshot() || request.has_delete_snapshot();
}

}  // namespace

std::unique_ptr<google::protobuf::Message> NewInput() { return std::make_unique<RequestsInput>(); }

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const RequestsInput& requests : ValidRequests()) seeds.push_back(ToText(requests));
  return seeds;
}

absl::Status Test(const google::protobuf::Message& input) {
  server::MemoryFileSystem files;
  auto server = SmallServer::Open(files).value();
  CheckOk(server->Serve(FirstRequests()));
  std::string state = server->State();
  absl::Status first_refusal;
  for (const Request& request : dynamic_cast<const RequestsInput&>(input).requests()) {
    const absl::Status status = server->Serve(request);
    first_refusal.Update(status);
    if (server->IsLarge() || !server->HasTables()) return first_refusal;
    const std::string before = std::exchange(state, server->State());
    Check(status.ok() || state == before, "a refused request changes nothing");
    Check(!OnlyReads(request) || state == before, "a read changes nothing");
  }
  for (const server::Path& path : files.Paths()) {
    Check(path.lexically_normal().string().starts_with("/data/"), "files stay in their folder");
  }
  SmallServer::CheckRecovery(std::move(server), files);
  return first_refusal;
}

}  // namespace embedserve::fuzz
