// Recovery from a root and a log segment, which are laid out here from docs/formats.md.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "server/storage/framing.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/small_server.h"

namespace embedserve::fuzz {
namespace {

using server::FileHeader;
using server::MemoryFileSystem;

constexpr char kSegment[] = "/data/log/0000000001.log";
constexpr uint64_t kSalt = 7;

uint64_t Checksum(const std::string& bytes, uint64_t seed = 0) {
  return server::Checksum(std::as_bytes(std::span(bytes)), seed);
}

std::string Payload(const LogInput::Record& record) {
  std::string payload;
  for (const Request& request : record.requests()) {
    if (request.kind_case() == Request::KIND_NOT_SET) continue;
    const google::protobuf::Message& message = Request::GetReflection()->GetMessage(
        request, Request::descriptor()->FindFieldByNumber(request.kind_case()));
    const std::string name(message.GetDescriptor()->name());
    const std::string bytes = message.SerializeAsString();
    absl::StrAppend(&payload, Raw<uint32_t>(name.size()), Raw<uint32_t>(bytes.size()), name, bytes);
  }
  return Edited(payload, record.edits());
}

std::string Segment(const LogInput& input) {
  std::string file = Raw(FileHeader::New({'E', 'M', 'B', 'S', 'L', 'O', 'G', '\n'}, kSalt));
  for (const LogInput::Record& record : input.records()) {
    std::string header = record.kind().substr(0, 4);
    const std::string payload = header == "WRIT" ? Payload(record) : "";
    header.resize(8);
    absl::StrAppend(&header, Raw(payload.size()), Raw(record.synced() ? file.size() : 0),
                    Raw(record.unix_micros()), Raw(Checksum(payload)));
    absl::StrAppend(&file, header, Raw(Checksum(header, kSalt + file.size())), payload);
  }
  return file;
}

// The tables that a server gets from these files, or nothing if they are large.
absl::StatusOr<std::string> Recover(const format::Root& root, const std::string& segment) {
  MemoryFileSystem files;
  files.Put("/data/root",
            Raw(FileHeader::New({'E', 'M', 'B', 'S', 'R', 'O', 'O', 'T'})) + server::Trailer(root));
  files.Put(kSegment, segment);
  auto server = SmallServer::Open(files);
  Check(server.ok() || files.Contents(kSegment) == segment, "a log that is refused is left alone");
  RETURN_IF_ERROR(server.status());
  if ((*server)->IsLarge()) return "";
  std::string state = (*server)->State();
  // The log must take more writes, after whatever it ended with.
  (*server)->Serve(ValidRequests().front()).IgnoreError();
  SmallServer::CheckRecovery(*std::move(server), files);
  return state;
}

bool IsLogged(const Request& request) {
  return request.has_create_table() || request.has_drop_table() || request.has_quantize_table() ||
         request.has_upsert() || request.has_batch_upsert() || request.has_erase() ||
         request.has_set_sampling_weights() || request.has_push() || request.has_commit_step();
}

void AddRecords(const RequestsInput& requests, LogInput& log) {
  LogInput::Record* step = nullptr;
  for (const Request& request : requests.requests()) {
    if (!IsLogged(request)) continue;
    LogInput::Record* record = step != nullptr ? step : log.add_records();
    if (request.push().has_piece()) step = record;
    record->set_kind("WRIT");
    record->set_unix_micros(1000 * int64_t{log.records_size()});
    *record->add_requests() = request;
  }
}

}  // namespace

std::unique_ptr<google::protobuf::Message> NewInput() { return std::make_unique<LogInput>(); }

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const RequestsInput& requests : ValidRequests()) {
    LogInput log;
    AddRecords(FirstRequests(), log);
    AddRecords(requests, log);
    seeds.push_back(ToText(log) + R"(
        records {kind: "SYNC" synced: true}
        records {kind: "WRIT" requests {expire {table: "h" before: 5000}}}
        root {segment: 1 ledger {clients: 5 sequences: 1 saturated: 0 floor_clients: 5 floors: 0}})");
  }
  seeds.push_back(seeds.front() + R"(damage {offset: 1 removed: 1 inserted: "M"})");
  return seeds;
}

absl::Status Test(const google::protobuf::Message& input) {
  const auto& log = dynamic_cast<const LogInput&>(input);
  const std::string whole = Segment(log);
  const std::string damaged = Edited(whole, log.damage());
  const absl::StatusOr<std::string> state = Recover(log.root(), damaged);
  if (state.ok() && damaged != whole) {
    const std::string sound(whole.begin(), std::ranges::mismatch(whole, damaged).in1);
    Check(Recover(log.root(), sound) == state, "a damaged log gives just the writes before that");
  }
  return state.status();
}

}  // namespace embedserve::fuzz
