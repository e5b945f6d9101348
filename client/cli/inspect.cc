// The commands that only look: tables, status and health.
#include <algorithm>
#include <iostream>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/cluster_report.h"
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

std::string Limits(const v1::Table& table) {
  std::vector<std::string> limits;
  if (table.has_max_rows()) {
    limits.push_back(
        absl::StrCat(table.evict() ? "evict at " : "max ", FormatCount(table.max_rows())));
  }
  if (table.has_ttl_seconds()) {
    limits.push_back("ttl " + absl::FormatDuration(absl::Seconds(table.ttl_seconds())));
  }
  if (table.admit_after() > 1) limits.push_back(absl::StrCat("admit after ", table.admit_after()));
  if (table.require_gpu()) limits.emplace_back("GPU only");
  if (table.has_gpu_share()) limits.push_back(absl::StrCat(100 * table.gpu_share(), "% on GPU"));
  return absl::StrJoin(limits, "; ");
}

std::vector<Field> Describe(const v1::TableInfo& info) {
  using Shard = v1::TableInfo::Shard;
  const v1::Table& table = info.definition();
  const bool hashed = !table.has_rows();
  const int64_t spilled = Total(info, &Shard::spilled_bytes);
  std::vector<std::string> devices;
  std::set<std::string> servers;
  std::set<int> cells;
  for (const Shard& shard : info.shards()) {
    // A cluster has too many shards to list, so it names each device once.
    if (!shard.has_cell() || std::ranges::count(devices, shard.device()) == 0) {
      devices.push_back(shard.device());
    }
    if (!shard.has_cell()) continue;
    servers.insert(shard.server());
    cells.insert(shard.cell());
  }
  return {
      {"NAME", 'l', table.name()},
      {"ROWS", 'r', FormatCount(Total(info, &Shard::rows))},
      {"DIM", 'r', absl::StrCat(table.dim())},
      {"DTYPE", 'l', DtypeName(table.dtype())},
      {"SIZE", 'r', FormatBytes(Total(info, &Shard::bytes))},
      {"OPTIMIZER", 'l', Describe(table.optimizer())},
      {"STEP", 'r', FormatCount(info.step())},
      {"DEVICES", 'l', absl::StrJoin(devices, ",")},
      {"CELLS", 'r', cells.empty() ? "" : absl::StrCat(cells.size())},
      {"SERVERS", 'l',
       servers.size() > 1 ? absl::StrCat(servers.size()) : absl::StrJoin(servers, "")},
      {"SPILLED", 'r', spilled > 0 ? FormatBytes(spilled) : ""},
      {"KIND", 'l', hashed ? "hashed" : "indexed"},
      {"INDEX", 'r', hashed ? FormatBytes(info.index_bytes()) : ""},
      {"EVICTED", 'r', table.evict() || table.has_ttl_seconds() ? FormatCount(info.evicted()) : ""},
      {"LIMITS", 'l', Limits(table)}};
}

std::string StateOf(const v1::GetStatusResponse& status, const absl::Status& health) {
  if (!status.write_failure().empty()) return "FAILURE: " + status.write_failure();
  if (!health.ok()) return "NOT SERVING";
  if (status.gpu_failure().empty()) return "serving";
  return "serving, after a GPU FAILURE: " + status.gpu_failure();
}

std::string DescribeShards(const v1::GetStatusResponse& status) {
  std::vector<std::vector<std::string>> lines = {{"SHARD", "DEVICE", "USED", "FREE", "HARDWARE"}};
  for (const v1::GetStatusResponse::Shard& shard : status.shards()) {
    lines.push_back({absl::StrCat(lines.size() - 1), shard.device(),
                     FormatBytes(shard.table_bytes()), FormatBytes(shard.free_bytes()),
                     shard.description()});
  }
  return FormatColumns(lines, "llrrl");
}

}  // namespace

absl::Status ShowTables(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> tables, client.ListTables());
  v1::ListTablesResponse all;
  std::vector<std::vector<Field>> records;
  for (const v1::TableInfo& table : tables) {
    *all.add_tables() = table;
    records.push_back(Describe(table));
  }
  if (arguments.json) return PrintJson(all);
  std::cout << (tables.empty() ? "No tables.\n" : Tabulate(records));
  return absl::OkStatus();
}

absl::Status ShowStatus(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
  if (arguments.json) return PrintJson(status);
  std::vector<std::vector<std::string>> lines = {
      {"state", StateOf(status, client.CheckHealth())},
      {"version", status.version()},
      {"uptime", absl::FormatDuration(absl::Seconds(status.uptime_seconds()))},
      {"tables", FormatCount(status.tables())},
      {"reads", absl::StrCat(FormatCount(status.reads()), " in ",
                             FormatCount(status.read_batches()), " batches")},
      {"writes", FormatCount(status.writes())},
      {"durability", status.durability()},
      {"epoch", absl::StrCat(status.epoch())},
      {"log", FormatBytes(status.log_bytes())},
      {"host budget", absl::StrCat(FormatBytes(status.host_used_bytes()), " used, ",
                                   FormatBytes(status.host_free_bytes()), " free")},
      {"shared memory", status.local_socket().empty() ? "off" : "for clients on its machine"},
      {"your role", status.role()}};
  if (status.clustered()) {
    // This server's own figures are still of use when the rest cannot be reached.
    const absl::StatusOr<v1::DescribeClusterResponse> cluster = client.DescribeCluster();
    lines.insert(lines.begin() + 1,
                 {"cluster", cluster.ok() ? Summarize(*cluster)
                                          : absl::StrCat("UNKNOWN: ", cluster.status().message())});
  }
  std::cout << FormatColumns(lines, "ll") << "\n" << DescribeShards(status);
  return absl::OkStatus();
}

absl::Status ShowHealth(const Client& client, const Arguments& /*arguments*/) {
  RETURN_IF_ERROR(client.CheckHealth());
  std::cout << "SERVING\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
