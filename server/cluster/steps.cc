#include "server/cluster/steps.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "server/cluster/orders.h"

namespace embedserve::server {
namespace {

using Ballots = std::vector<Staging::Ballot>;
using Purpose = Staging::Purpose;

// One for each cell that has a piece, and last one for the leader.
std::vector<Errand> ErrandsOf(const Ballots& ballots, int leader) {
  peer::Order::Step blank;
  std::set<int> cells;
  for (const auto& [vote, pieces] : ballots) {
    *blank.add_ranks()->mutable_vote() = *vote;
    for (const Staging::Piece& piece : pieces) cells.insert(piece.cells.begin(), piece.cells.end());
  }
  v1::CommitStepRequest& first = *blank.mutable_ranks(0)->mutable_vote();
  if (first.has_write_id()) {
    v1::Span& span = *first.mutable_write_id()->mutable_span();
    span.Clear();
    span.set_sender(first.step_id());
    span.mutable_cells()->Add(cells.begin(), cells.end());
  }
  cells.insert(leader);
  std::map<int, peer::Order::Step> steps;
  for (const int cell : cells) steps[cell] = blank;
  for (int rank = 0; rank < std::ssize(ballots); ++rank) {
    for (int index = 0; const Staging::Piece& piece : ballots[rank].pieces) {
      for (const int cell : piece.cells) steps[cell].mutable_ranks(rank)->add_pieces(index);
      ++index;
    }
  }
  std::vector<Errand> errands;
  for (auto& [cell, step] : steps)
    *errands.emplace_back(cell).order.mutable_step() = std::move(step);
  std::ranges::stable_partition(errands, [&](const Errand& each) { return each.cell != leader; });
  return errands;
}

absl::StatusOr<Staging::Outcome> Commit(Node& node, const Cell& cell, const Ballots& ballots) {
  std::vector<Errand> errands = ErrandsOf(ballots, cell.index());
  const uint64_t epoch = cell.engine().store().epoch();
  Deadline deadline = node.DeadlineOf(nullptr);  // One rank's must not undo the others' step.
  const std::span others = std::span(errands).first(errands.size() - 1);
  absl::Status status = node.Run(others, epoch, deadline);
  if (status.ok()) status = node.Run(std::span(errands).last(1), epoch, deadline);
  if (!status.ok() && std::ranges::any_of(others, &absl::Status::ok, &Errand::status)) {
    return Prefixed(status, "the step has been applied in some cells, but not in all: ");
  }
  RETURN_IF_ERROR(status);
  Staging::Outcome outcome;
  for (const Errand& errand : errands) outcome.saturated += errand.outcome.saturated();
  return outcome;
}

absl::StatusOr<Staging::Outcome> Measure(Node& node, const Cell& cell, const Ballots& ballots,
                                         double p) {
  std::vector<Errand> errands = ErrandsOf(ballots, cell.index());
  for (Errand& errand : errands) errand.order.mutable_step()->set_norm_type(p);
  Deadline deadline = node.DeadlineOf(nullptr);
  RETURN_IF_ERROR(node.Run(errands, cell.engine().store().epoch(), deadline));
  double total = 0;
  for (const Errand& errand : errands) {
    const double norm = errand.outcome.norm();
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
    Settle(*cell, Purpose::kCommit, vote->step_id(), Commit(node, *cell, ballots));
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
