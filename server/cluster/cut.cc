#include "server/cluster/cut.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "proto/status.h"

namespace embedserve::server {
namespace {

using Save = peer::Order::Save;

// How long a write that has reached some of its cells is awaited in the others.
constexpr absl::Duration kPatience = absl::Seconds(5);

// A cell that is writing a checkpoint could not begin at once, and would hold all the others.
absl::Status GetReady(Node& node, const View& view, Deadline& deadline) {
  while (true) {
    const absl::Duration start = Uptime();
    std::vector<Command> commands = SaveCommands(view, Save::READY, 0);
    RETURN_IF_ERROR(node.Run(commands, view.config->epoch(), deadline));
    if (Uptime() - start < absl::Seconds(10)) return absl::OkStatus();
  }
}

absl::Status HoldAll(Node& node, const View& view, int64_t generation, Deadline& deadline) {
  std::vector<Command> first = SaveCommands(view, Save::HOLD, generation);
  for (Command& command : first) command.order.mutable_save()->set_first(true);
  RETURN_IF_ERROR(node.Run(first, view.config->epoch(), deadline));

  std::vector<Command> commands = SaveCommands(view, Save::HOLD, generation);
  std::set<std::pair<uint64_t, uint64_t>> seen;
  for (Command& command : first) {
    for (v1::WriteId& id : *command.outcome.mutable_writes()) {
      if (!seen.emplace(id.client(), id.sequence()).second) continue;
      const v1::Span span = std::move(*id.mutable_span());
      id.clear_span();
      for (const int cell : span.cells()) {
        if (cell < 0 || cell >= std::ssize(commands)) continue;
        *commands[cell].order.mutable_save()->add_writes() = id;
      }
    }
  }
  for (const absl::Duration end = Uptime() + kPatience;; absl::SleepFor(absl::Milliseconds(2))) {
    RETURN_IF_ERROR(node.Run(commands, view.config->epoch(), deadline));
    int missing = 0;
    for (Command& command : commands) {
      *command.order.mutable_save()->mutable_writes() = command.outcome.writes();
      missing += command.outcome.writes_size();
    }
    if (missing == 0) return absl::OkStatus();
    if (Uptime() < end) continue;
    spdlog::warn("{} parts of writes have not come, so the snapshot lacks them as the tables do",
                 missing);
    return absl::OkStatus();
  }
}

absl::StatusOr<ClusterCut> HoldAndCut(Node& node, const View& view, int64_t generation,
                                      Deadline& deadline) {
  RETURN_IF_ERROR(HoldAll(node, view, generation, deadline));
  // A table that is listed now has all its shares, and none can be dropped before the cut.
  ClusterCut cut;
  ASSIGN_OR_RETURN(cut.view, node.registry().Read());
  std::vector<Command> commands = SaveCommands(view, Save::CUT, generation);
  RETURN_IF_ERROR(node.Run(commands, view.config->epoch(), deadline));
  for (const Command& command : commands) cut.cells.push_back(command.outcome.snapshot());
  return cut;
}

}  // namespace

std::vector<Command> SaveCommands(const View& view, Save::Stage stage, int64_t generation) {
  std::vector<Command> commands;
  for (int cell = 0; cell < view.config->cells(); ++cell) {
    Save& save = *commands.emplace_back(cell).order.mutable_save();
    save.set_stage(stage);
    save.set_generation(generation);
  }
  return commands;
}

absl::StatusOr<ClusterCut> CutCells(Node& node, const View& view, int64_t generation,
                                    Deadline& deadline) {
  RETURN_IF_ERROR(GetReady(node, view, deadline));
  absl::StatusOr<ClusterCut> cut = HoldAndCut(node, view, generation, deadline);
  if (cut.ok()) return cut;
  std::vector<Command> commands = SaveCommands(view, Save::RELEASE, generation);
  Deadline brief(absl::Seconds(1), nullptr);  // A hold lapses by itself too.
  node.Run(commands, view.config->epoch(), brief).IgnoreError();
  return cut;
}

}  // namespace embedserve::server
