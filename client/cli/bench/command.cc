// embedctl bench.
#include <iostream>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cli/bench/report.h"
#include "client/cli/bench/settings.h"
#include "client/cli/commands.h"
#include "client/cli/format.h"
#include "client/cli/interrupt.h"
#include "proto/status.h"

namespace embedserve::cli {
namespace bench {
namespace {

absl::StatusOr<std::vector<Target>> Prepare(const Client& client, const Arguments& arguments,
                                            const Settings& settings, TemporaryTables& temporary) {
  std::vector<Target> targets = settings.temporary;
  if (!targets.empty()) {
    std::cerr << "Making " << FormatCount(std::ssize(targets), "temporary table") << ", "
              << temporary.prefix() << "*.\n";
  }
  for (Target& target : targets) {
    RETURN_IF_ERROR(temporary.Make(settings.definition, settings.hashed, target));
    if (settings.shape.operation == Operation::kSample) RETURN_IF_ERROR(temporary.Weigh(target));
  }
  for (const std::string& table : arguments.operands) {
    ASSIGN_OR_RETURN(targets.emplace_back(), FindTarget(client, table, settings.most_keys));
  }
  if (settings.ids_per_bag > 0) {
    for (Target& target : targets) target.ids_per_bag = settings.ids_per_bag;
  }
  return targets;
}

absl::Status Measure(const Arguments& arguments, const Settings& settings,
                     const std::vector<Target>& targets) {
  ASSIGN_OR_RETURN(const Requests requests, Requests::Draw(targets, settings.shape));
  // Connects each client, and ends the run if the server refuses such requests altogether.
  std::vector<Client> clients;
  for (int i = 0; i < settings.load.clients; ++i) {
    const Client& client = clients.emplace_back(arguments.connect());
    RETURN_IF_ERROR(requests.Send(client, i, {absl::Minutes(1), Interrupted}));
  }
  const CallOptions options = {.interrupted = Interrupted};
  int64_t first = 0;
  const auto send = [&](int client, int64_t number) {
    return requests.Send(clients[client], first + number, options);
  };
  // The measured requests go on from the warm-up's, whose rows are in the caches.
  first =
      Drive({settings.load.clients, settings.load.rate, settings.warmup}, send).latencies.count();
  if (Interrupted()) return absl::CancelledError("interrupted");

  const Outcome outcome = Drive(settings.load, send);
  std::cout << (arguments.json ? JsonReport(settings.load, outcome, requests.ids())
                               : Report(outcome, requests.ids()));
  if (Interrupted()) return absl::CancelledError("interrupted");
  return Prefixed(outcome.first_error, "the first request to fail: ");
}

}  // namespace
}  // namespace bench

absl::Status Bench(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const bench::Settings settings, bench::ReadSettings(arguments));
  // After this, a failure to drop the tables is worth telling.
  RETURN_IF_ERROR(client.GetStatus({absl::Seconds(10)}).status());
  CatchInterrupts();
  // Where Abseil has this debugging aid on, all clients would queue for one lock of its own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  bench::TemporaryTables temporary(client);
  const auto targets = bench::Prepare(client, arguments, settings, temporary);
  absl::Status measured =
      targets.ok() ? bench::Measure(arguments, settings, *targets) : targets.status();
  absl::Status dropped = temporary.Drop();
  if (measured.ok()) return dropped;
  return dropped.ok() ? measured : Prefixed(dropped, measured.message(), "; ");
}

}  // namespace embedserve::cli
