// The commands that only look: tables, status and health.
#include <iostream>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/format.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve::cli {
namespace {

std::string Describe(const v1::Optimizer& optimizer) {
  const auto* kind = v1::Optimizer::descriptor()->FindFieldByNumber(optimizer.kind_case());
  if (kind == nullptr) return "frozen";
  return absl::StrCat(kind->name(), " lr=", optimizer.learning_rate());
}

std::vector<std::string> Describe(const v1::TableInfo& info) {
  int64_t rows = 0;
  int64_t bytes = 0;
  std::vector<std::string> devices;
  for (const v1::TableInfo::Shard& shard : info.shards()) {
    rows += shard.rows();
    bytes += shard.bytes();
    devices.push_back(shard.device());
  }
  const v1::Table& table = info.definition();
  return {table.name(),
          FormatCount(rows),
          absl::StrCat(table.dim()),
          DtypeName(table.dtype()),
          FormatBytes(bytes),
          Describe(table.optimizer()),
          FormatCount(info.step()),
          absl::StrJoin(devices, ",")};
}

}  // namespace

absl::Status ShowTables(const Client& client, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> tables, client.ListTables());
  std::vector<std::vector<std::string>> lines = {
      {"NAME", "ROWS", "DIM", "DTYPE", "SIZE", "OPTIMIZER", "STEP", "DEVICES"}};
  for (const v1::TableInfo& table : tables) lines.push_back(Describe(table));
  std::cout << (tables.empty() ? "No tables.\n" : FormatColumns(lines, "lrrlrlrl"));
  return absl::OkStatus();
}

absl::Status ShowStatus(const Client& client, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
  std::cout << FormatColumns(
      {{"version", status.version()},
       {"uptime", absl::FormatDuration(absl::Seconds(status.uptime_seconds()))},
       {"tables", FormatCount(status.tables())},
       {"reads", absl::StrCat(FormatCount(status.reads()), " in ",
                              FormatCount(status.read_batches()), " batches")},
       {"writes", FormatCount(status.writes())},
       {"durability", status.durability()},
       {"epoch", absl::StrCat(status.epoch())},
       {"log", FormatBytes(status.log_bytes())}},
      "ll");
  if (!status.write_failure().empty()) std::cout << "\nFAILURE: " << status.write_failure() << "\n";
  std::vector<std::vector<std::string>> lines = {{"SHARD", "DEVICE", "USED", "FREE", "HARDWARE"}};
  for (const v1::GetStatusResponse::Shard& shard : status.shards()) {
    lines.push_back({absl::StrCat(lines.size() - 1), shard.device(),
                     FormatBytes(shard.table_bytes()), FormatBytes(shard.free_bytes()),
                     shard.description()});
  }
  std::cout << "\n" << FormatColumns(lines, "llrrl");
  return absl::OkStatus();
}

absl::Status ShowHealth(const Client& client, const Arguments& /*arguments*/) {
  RETURN_IF_ERROR(client.CheckHealth());
  std::cout << "SERVING\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
