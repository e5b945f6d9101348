#include "client/cli/cluster_report.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/format.h"

namespace embedserve::cli {
namespace {

using Copy = v1::DescribeClusterResponse::Copy;
using Server = v1::DescribeClusterResponse::Server;

// "0-3,7".
std::string FormatCells(std::vector<int> cells) {
  std::ranges::sort(cells);
  std::string text;
  for (size_t first = 0, last = 0; first < cells.size(); first = ++last) {
    while (last + 1 < cells.size() && cells[last + 1] == cells[last] + 1) ++last;
    absl::StrAppend(&text, first > 0 ? "," : "", cells[first]);
    if (last > first) absl::StrAppend(&text, "-", cells[last]);
  }
  return text;
}

std::string CellsWith(const Server& server, const char* role) {
  std::vector<int> cells;
  for (const Copy& copy : server.copies()) {
    if (copy.role() == role) cells.push_back(copy.cell());
  }
  return FormatCells(std::move(cells));
}

bool Answers(const Server& server) { return server.alive() && server.problem().empty(); }

std::string StateOf(const Server& server) {
  if (!server.alive()) return "DOWN";
  if (!server.problem().empty()) return "SILENT";
  if (!server.draining()) return "up";
  return server.copies().empty() ? "drained" : "draining";
}

std::vector<Field> Describe(const Server& server) {
  int64_t bytes = 0;
  double lag = 0;
  for (const Copy& copy : server.copies()) {
    bytes += copy.table_bytes();
    lag = std::max(lag, copy.lag_seconds());
  }
  const bool known = Answers(server);
  const bool lags = known && (lag > 0 || !server.follows().empty());
  return {{"SERVER", 'l', server.address()},
          {"STATE", 'l', StateOf(server)},
          {"SIZE", 'r', known ? FormatBytes(bytes) : ""},
          {"PRIMARY", 'l', CellsWith(server, "primary")},
          {"BACKUP", 'l', CellsWith(server, "backup")},
          {"JOINING", 'l', CellsWith(server, "joining")},
          {"LEAVING", 'l', CellsWith(server, "leaving")},
          {"FOLLOWER", 'l', CellsWith(server, "follower")},
          {"POOL", 'l', server.follows()},
          {"LAG", 'r', lags ? absl::StrFormat("%.1f s", lag) : ""}};
}

std::string Problems(const Server& server) {
  if (!server.problem().empty())
    return absl::StrCat(server.address(), ": ", server.problem(), "\n");
  std::string text;
  for (const Copy& copy : server.copies()) {
    if (copy.problem().empty()) continue;
    absl::StrAppend(&text, server.address(), ", cell ", copy.cell(), ": ", copy.problem(), "\n");
  }
  return text;
}

}  // namespace

std::string Summarize(const v1::DescribeClusterResponse& cluster) {
  std::vector<std::string> amiss;
  const auto note = [&](const char* what, const auto& cells) {
    if (!cells.empty()) amiss.push_back(what + FormatCells({cells.begin(), cells.end()}));
  };
  if (!cluster.problem().empty()) amiss.push_back(cluster.problem());
  note("UNSERVED cells: ", cluster.unserved());
  note("under-replicated: ", cluster.under_replicated());
  note("moving: ", cluster.moving());
  return absl::StrCat(std::ranges::count_if(cluster.servers(), Answers), " of ",
                      FormatCount(cluster.servers_size(), "server"), " up; ",
                      FormatCount(cluster.cells(), "cell"), " of ",
                      FormatCount(cluster.replicas(), "replica"), "; ",
                      amiss.empty() ? "all in place" : absl::StrJoin(amiss, "; "));
}

std::string Report(const v1::DescribeClusterResponse& cluster) {
  std::vector<std::vector<Field>> servers;
  std::string problems;
  for (const Server& server : cluster.servers()) {
    servers.push_back(Describe(server));
    problems += Problems(server);
  }
  return absl::StrCat(Summarize(cluster), "\n\n", Tabulate(servers), problems.empty() ? "" : "\n",
                      problems);
}

}  // namespace embedserve::cli
