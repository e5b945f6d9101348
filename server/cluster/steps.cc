#include "server/cluster/steps.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "client/cluster/write.h"
#include "proto/random_id.h"
#include "server/cluster/orders.h"

namespace embedserve::server {
namespace {

using Ballots = std::vector<Staging::Ballot>;
using Purpose = Staging::Purpose;

// One for each cell that has a piece, and last one for the leader.
std::vector<Command> CommandsOf(const Ballots& ballots, int leader, v1::Span span = {}) {
  peer::Order::Step blank;
  std::set<int> cells;
  for (const auto& [vote, pieces] : ballots) {
    *blank.add_ranks()->mutable_vote() = *vote;
    for (const Staging::Piece& piece : pieces) cells.insert(piece.cells.begin(), piece.cells.end());
  }
  span.mutable_cells()->Add(cells.begin(), cells.end());
  *blank.mutable_ranks(0)->mutable_vote()->mutable_write_id()->mutable_span() = std::move(span);
  cells.insert(leader);
  std::map<int, peer::Order::Step> steps;
  for (const int cell : cells) steps[cell] = blank;
  for (int rank = 0; rank < std::ssize(ballots); ++rank) {
    for (int index = 0; const Staging::Piece& piece : ballots[rank].pieces) {
      for (const int cell : piece.cells) steps[cell].mutable_ranks(rank)->add_pieces(index);
      ++index;
    }
  }
  std::vector<Command> commands;
  for (auto& [cell, step] : steps)
    *commands.emplace_back(cell).order.mutable_step() = std::move(step);
  std::ranges::stable_partition(commands, [&](const Command& each) { return each.cell != leader; });
  return commands;
}

// Numbers the steps that this server commits, so that cells can forget those that have ended.
class StepTickets {
 public:
  v1::Span Open() {
    const absl::MutexLock lock(&mutex_);
    for (; !failed_.empty() && failed_.front().second < Uptime(); failed_.pop_front()) {
      tickets_.Close(failed_.front().first);
    }
    return tickets_.Open();
  }

  // One that has failed stays open while its ranks may be sending it again.
  void Close(const v1::Span& span, bool applied) {
    if (applied) return tickets_.Close(span);
    const absl::MutexLock lock(&mutex_);
    failed_.emplace_back(span, Uptime() + absl::Seconds(10));
  }

 private:
  Tickets tickets_{RandomId()};
  absl::Mutex mutex_;
  std::deque<std::pair<v1::Span, absl::Duration>> failed_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Try(Node& node, std::vector<Command> commands, uint64_t epoch, Deadline& deadline) {
  for (Command& command : commands) command.order.mutable_step()->set_trial(true);
  return node.Run(commands, epoch, deadline);
}

absl::StatusOr<Staging::Outcome> Commit(Node& node, const Cell& cell, const Ballots& ballots,
                                        const v1::Span& span) {
  std::vector<Command> commands = CommandsOf(ballots, cell.index(), span);
  const uint64_t epoch = cell.engine().store().epoch();
  Deadline deadline = node.DeadlineOf(nullptr);  // One rank's must not undo the others' step.
  const std::span others = std::span(commands).first(commands.size() - 1);
  if (!others.empty()) RETURN_IF_ERROR(Try(node, commands, epoch, deadline));
  absl::Status status = node.Run(others, epoch, deadline);
  if (status.ok()) status = node.Run(std::span(commands).last(1), epoch, deadline);
  if (!status.ok() && std::ranges::any_of(others, &absl::Status::ok, &Command::status)) {
    return Prefixed(status, "the step has been applied in some cells, but not in all: ");
  }
  RETURN_IF_ERROR(status);
  Staging::Outcome outcome;
  for (const Command& command : commands) outcome.saturated += command.outcome.saturated();
  return outcome;
}

absl::StatusOr<Staging::Outcome> Measure(Node& node, const Cell& cell, const Ballots& ballots,
                                         double p) {
  std::vector<Command> commands = CommandsOf(ballots, cell.index());
  for (Command& command : commands) command.order.mutable_step()->set_norm_type(p);
  Deadline deadline = node.DeadlineOf(nullptr);
  RETURN_IF_ERROR(node.Run(commands, cell.engine().store().epoch(), deadline));
  double total = 0;
  for (const Command& command : commands) {
    const double norm = command.outcome.norm();
    total = std::isinf(p) ? std::max(total, norm) : total + std::pow(norm, p);
  }
  return Staging::Outcome{.norm = std::isinf(p) ? total : std::pow(total, 1 / p)};
}

// When a cell has lost pieces the notes go too, so that the ranks are told to stage them again.
void Settle(Cell& cell, Purpose purpose, uint64_t step_id,
            absl::StatusOr<Staging::Outcome> outcome) {
  if (absl::IsDataLoss(outcome.status())) cell.ranks().Discard(step_id);
  if (absl::IsDataLoss(outcome.status()) || absl::IsCancelled(outcome.status())) {
    outcome = absl::UnavailableError(outcome.status().message());
  }
  cell.ranks().Settle(purpose, step_id, outcome);
}

}  // namespace

void NotePiece(Node& node, Cell& cell, const v1::CellCall::PieceNote& note, const Answer& answer) {
  const std::set<int> cells(note.cells().begin(), note.cells().end());
  if (!cells.empty() &&
      (*cells.begin() < 0 || *cells.rbegin() >= node.registry().view()->config->cells())) {
    return answer.Fail(Invalid("the note names a cell that there is not"));
  }
  const absl::Status noted =
      cell.ranks().Add(note.piece(), {.cells = {cells.begin(), cells.end()}}, absl::Now());
  if (!noted.ok()) return answer.Fail(noted);
  answer.send(*answer.call, {});
}

void LeadCommit(Node& node, const CellHandle& cell, const Staging::Vote& vote,
                const Answer& answer) {
  if (!vote->has_write_id()) return answer.Fail(Invalid("the commit has no write_id"));
  const auto applied = RecallConfirmed(*cell, vote->write_id());
  if (!applied.ok()) return answer.Fail(applied.status());
  if (*applied && !cell->ranks().IsCommitting(vote->step_id())) {
    return AnswerCommit(answer)(Staging::Outcome{.saturated = **applied});
  }
  auto ballots = cell->ranks().Join(Purpose::kCommit, vote, AnswerCommit(answer), absl::Now());
  if (!ballots) return;
  node.steps.Submit([&node, cell, vote, ballots = *std::move(ballots)] {
    static StepTickets tickets;
    const v1::Span span = tickets.Open();
    absl::StatusOr<Staging::Outcome> outcome = Commit(node, *cell, ballots, span);
    tickets.Close(span, outcome.ok());
    Settle(*cell, Purpose::kCommit, vote->step_id(), std::move(outcome));
  });
}

void LeadMeasure(Node& node, const CellHandle& cell, const v1::MeasureStepRequest& request,
                 const Answer& answer) {
  const absl::StatusOr<Staging::Vote> vote = Staging::VoteOf(request);
  if (!vote.ok()) return answer.Fail(vote.status());
  auto ballots = cell->ranks().Join(Purpose::kMeasure, *vote, AnswerMeasure(answer), absl::Now());
  if (!ballots) return;
  node.steps.Submit([&node, cell, request, ballots = *std::move(ballots)] {
    Settle(*cell, Purpose::kMeasure, request.step_id(),
           Measure(node, *cell, ballots, NormType(request)));
  });
}

}  // namespace embedserve::server
