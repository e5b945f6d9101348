// The restore of a snapshot that has come from elsewhere, and requests on the tables that it gives.
#include "proto/status.h"
#include "server/storage/framing.h"
#include "server/storage/planes.h"
#include "server/storage/snapshot_writer.h"
#include "server/tables/definition.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/small_server.h"

namespace embedserve::fuzz {
namespace {

constexpr char kPath[] = "/data/snapshots/s.snapshot";

// 0 if the manifest alone is reason to refuse the block.
int64_t BlockBytes(const format::Table& table, const format::Block& block) {
  const absl::StatusOr<v1::Table> definition = server::CompleteDefinition(table.definition());
  if (!definition.ok() || !format::Block::Plane_IsValid(block.plane())) return 0;
  const int64_t each = server::ValueBytes(*definition, static_cast<server::Plane>(block.plane()));
  return block.count() * (each + (block.has_first() ? 0 : 4));
}

std::string FileOf(const SnapshotInput& input) {
  constexpr int64_t kMostBytes = 64 << 10;
  std::string file = Raw(server::FileHeader::New(server::kSnapshotMagic));
  format::Manifest manifest = input.manifest();
  int next = 0;
  for (format::Table& table : *manifest.mutable_tables()) {
    for (format::Block& block : *table.mutable_blocks()) {
      std::string bytes = next < input.blocks_size() ? input.blocks(next++) : "";
      bytes.resize(std::min(BlockBytes(table, block), kMostBytes));
      block.set_offset(static_cast<int64_t>(block.offset() + file.size()));
      block.set_checksum(block.checksum() + server::Checksum(std::as_bytes(std::span(bytes))));
      file += bytes;
    }
  }
  return file + server::Trailer(manifest);
}

SnapshotInput SnapshotAfter(const RequestsInput& requests) {
  server::MemoryFileSystem files;
  const auto server = SmallServer::Open(files).value();
  Request save;
  save.mutable_create_snapshot()->set_name("s");
  CheckOk(server->Serve(FirstRequests()));
  CheckOk(server->Serve(requests));
  CheckOk(server->Serve(save));
  SnapshotInput input;
  CheckOk(server::ReadTrailer(*files.Open(kPath, server::FileSystem::Mode::kRead).value(),
                              *input.mutable_manifest()));
  for (format::Table& table : *input.mutable_manifest()->mutable_tables()) {
    for (format::Block& block : *table.mutable_blocks()) {
      input.add_blocks(files.Contents(kPath).substr(block.offset(), BlockBytes(table, block)));
      block.clear_offset();
      block.clear_checksum();
    }
  }
  return input;
}

// The tables that a restore of this file gives, or nothing if they are large.
absl::StatusOr<std::string> Restore(const std::string& file) {
  server::MemoryFileSystem files;
  auto server = SmallServer::Open(files).value();
  CheckOk(server->Serve(FirstRequests().requests(0)));
  const std::string before = server->State();
  files.Put(kPath, file);
  Request restore;
  restore.mutable_restore_snapshot()->set_name("s");
  if (const absl::Status status = server->Serve(restore); !status.ok()) {
    if (!server->HasTables()) server = SmallServer::Open(files).value();
    Check(server->State() == before, "a refused restore loses nothing");
    return status;
  }
  if (server->IsLarge()) return "";
  std::string state = server->State();
  // Which requests follow depends on the file, so that no input has to run them all.
  const size_t choice = std::hash<std::string>()(file);
  for (size_t i = choice % 4; i < ValidRequests().size(); i += 4) {
    server->Serve(ValidRequests()[i]).IgnoreError();
  }
  SmallServer::CheckRecovery(std::move(server), files);
  return state;
}

}  // namespace

std::unique_ptr<google::protobuf::Message> NewInput() { return std::make_unique<SnapshotInput>(); }

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = {
      // A row that changed while the snapshot was taken.
      R"(manifest {tables {definition {name: "a" rows: 2 dim: 1} blocks {first: 0 count: 2}
                           blocks {count: 1}}}
         blocks: ["1234abcd", "\1\0\0\0ABCD"] damage {})"};
  for (const RequestsInput& requests : ValidRequests()) {
    seeds.push_back(ToText(SnapshotAfter(requests)));
  }
  return seeds;
}

absl::Status Test(const google::protobuf::Message& input) {
  const auto& snapshot = dynamic_cast<const SnapshotInput&>(input);
  const std::string whole = FileOf(snapshot);
  const std::string damaged = Edited(whole, snapshot.damage());
  const absl::StatusOr<std::string> state = Restore(damaged);
  if (state.ok() && damaged != whole) {
    Check(Restore(whole).value_or(*state) == *state, "damage is refused, or does no harm");
  }
  return state.status();
}

}  // namespace embedserve::fuzz
