// The commands for a cluster: cluster, drain and abandon.
#include <algorithm>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cli/cluster_report.h"
#include "client/cli/commands.h"
#include "client/cli/format.h"
#include "proto/status.h"

ABSL_FLAG(bool, undo, false, "drain: let the server have cells again");
ABSL_FLAG(bool, wait, true, "drain: wait until the server holds nothing");
ABSL_FLAG(bool, confirm, false, "abandon: drop the tables, and not just list them");

namespace embedserve::cli {
namespace {

using Server = v1::DescribeClusterResponse::Server;

// A server that does not answer lists no copies. One that is down may have a cell's only copy,
// until every cell has all of them elsewhere.
bool IsEmpty(const Server& server, const v1::DescribeClusterResponse& cluster) {
  if (server.alive()) return server.problem().empty() && server.copies().empty();
  return cluster.under_replicated().empty() && cluster.problem().empty();
}

// Prints a line whenever the count changes, so that it reads well in a log too.
absl::Status AwaitEmpty(const Client& client, const std::string& address) {
  for (std::string shown;; absl::SleepFor(absl::Milliseconds(200))) {
    ASSIGN_OR_RETURN(const v1::DescribeClusterResponse cluster, client.DescribeCluster());
    const auto server = std::ranges::find(cluster.servers(), address, &Server::address);
    if (server == cluster.servers().end()) return absl::OkStatus();  // It has been forgotten.
    if (!server->draining()) return absl::AbortedError("the drain has been undone");
    if (IsEmpty(*server, cluster)) return absl::OkStatus();
    const std::string left = FormatCount(server->copies_size(), "cell");
    const std::string state = !server->alive()            ? "is down"
                              : server->problem().empty() ? "has " + left + " left"
                                                          : "is silent (" + server->problem() + ")";
    const std::string line = absl::StrCat(address, " ", state, "; ", Summarize(cluster));
    if (std::exchange(shown, line) != line) std::cerr << line << "\n";
  }
}

}  // namespace

absl::Status ShowCluster(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::DescribeClusterResponse cluster, client.DescribeCluster());
  if (arguments.json) return PrintJson(cluster);
  std::cout << Report(cluster);
  return absl::OkStatus();
}

absl::Status Drain(const Client& client, const Arguments& arguments) {
  const std::string& address = arguments.operands[0];
  const bool undo = absl::GetFlag(FLAGS_undo);
  const bool wait = absl::GetFlag(FLAGS_wait) && !undo;
  RETURN_IF_ERROR(client.DrainServer(address, undo));
  if (wait) RETURN_IF_ERROR(AwaitEmpty(client, address));
  std::cout << address
            << (undo   ? " can have cells again.\n"
                : wait ? " holds nothing, and can be stopped.\n"
                       : " is being drained.\n");
  return absl::OkStatus();
}

absl::Status Abandon(const Client& client, const Arguments& arguments) {
  int cell = 0;
  if (!absl::SimpleAtoi(arguments.operands[0], &cell)) {
    return Invalid("CELL is '", arguments.operands[0], "', but must be the number of one cell");
  }
  const bool confirm = absl::GetFlag(FLAGS_confirm);
  ASSIGN_OR_RETURN(const std::vector<std::string> tables, client.AbandonCell(cell, confirm));
  std::cout << (confirm ? "Abandoned cell " : "Nothing has changed. --confirm abandons cell ")
            << cell << (confirm ? " and dropped " : " and drops ")
            << FormatCount(std::ssize(tables), "table") << (tables.empty() ? ".\n" : ":\n");
  for (const std::string& table : tables) std::cout << "  " << table << "\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
