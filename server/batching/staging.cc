#include "server/batching/staging.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "proto/status.h"
#include "server/storage/shutdown.h"

namespace embedserve::server {
namespace {

constexpr int kMaxWorldSize = 1 << 16;
constexpr absl::Duration kDefaultTimeout = absl::Minutes(5);

int64_t Cost(const Staging::Piece& piece) {
  constexpr int64_t kBookkeepingBytes = 64 << 10;
  return (piece.gradients == nullptr ? 0 : piece.gradients->bytes()) + kBookkeepingBytes;
}

int WorldSize(const v1::CommitStepRequest& vote) {
  return vote.has_rank() ? vote.rank().world_size() : 1;
}

bool IsRetry(const v1::CommitStepRequest& vote, const std::map<int, Staging::Vote>& votes) {
  const auto earlier = votes.find(vote.rank().rank());
  return earlier != votes.end() &&
         earlier->second->write_id().client() == vote.write_id().client() &&
         earlier->second->write_id().sequence() == vote.write_id().sequence();
}

absl::Status MissingRanks(const std::map<int, Staging::Vote>& votes) {
  constexpr size_t kMostNamed = 32;
  const int world_size = WorldSize(*votes.begin()->second);
  std::vector<int> missing;
  for (int rank = 0; rank < world_size && missing.size() < kMostNamed; ++rank) {
    if (!votes.contains(rank)) missing.push_back(rank);
  }
  return absl::AbortedError(absl::StrCat(
      missing.size() == 1 ? "rank " : "ranks ", absl::StrJoin(missing, ", "),
      missing.size() + votes.size() < static_cast<size_t>(world_size) ? " and more" : "", " of ",
      world_size, " did not join the step in time; nothing was applied"));
}

}  // namespace

class Staging::Answers {
 public:
  Answers() = default;
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers() {
    for (const auto& [done, outcome] : answers_) done(outcome);
  }

  void Add(Done done, absl::StatusOr<Outcome> outcome) {
    answers_.emplace_back(std::move(done), std::move(outcome));
  }

 private:
  std::vector<std::pair<Done, absl::StatusOr<Outcome>>> answers_;
};

absl::StatusOr<Staging::Vote> Staging::VoteOf(const v1::MeasureStepRequest& request) {
  if (!(NormType(request) > 0)) {
    return Invalid("norm_type is ", request.norm_type(), ", but must be positive");
  }
  const auto vote = std::make_shared<v1::CommitStepRequest>();
  vote->set_step_id(request.step_id());
  vote->set_pieces(request.pieces());
  if (request.has_rank()) *vote->mutable_rank() = request.rank();
  return vote;
}

absl::Status Staging::Add(const v1::Piece& name, Piece piece, absl::Time now) {
  if (name.index() < 0 || name.rank() < 0) return Invalid("piece.index or piece.rank is negative");
  const absl::MutexLock lock(&mutex_);
  Step& step = steps_[name.step_id()];
  if (step[Purpose::kCommit].complete) return absl::OkStatus();  // The commit will tell.
  step.last_call = now;
  std::map<int, Piece>& staged = step.pieces[name.rank()];
  const auto held = staged.find(name.index());
  const int64_t growth = Cost(piece) - (held == staged.end() ? 0 : Cost(held->second));
  if (bytes_ + growth > max_bytes_) {
    return Exhausted("staged pushes are at their limit of ", max_bytes_, " bytes");
  }
  absl::StatusOr<kernels::Charge> charge = memory_->Take(std::max<int64_t>(growth, 0));
  RETURN_IF_ERROR(Prefixed(charge.status(), "the piece cannot be staged: "));
  step.charge.Add(*std::move(charge));
  staged[name.index()] = std::move(piece);
  step.bytes += growth;
  bytes_ += growth;
  return absl::OkStatus();
}

std::shared_ptr<const Gradients> Staging::Find(uint64_t step_id, int rank, int index,
                                               absl::Time now) {
  const absl::MutexLock lock(&mutex_);
  Step& step = steps_[step_id];
  step.last_call = now;
  const auto found = step.pieces[rank].find(index);
  return found == step.pieces[rank].end() ? nullptr : found->second.gradients;
}

void Staging::Discard(uint64_t step_id) {
  const absl::MutexLock lock(&mutex_);
  const auto found = steps_.find(step_id);
  if (found != steps_.end()) DropPieces(found->second);
}

void Staging::DropPieces(Step& step) {
  step.pieces.clear();
  step.charge = {};
  bytes_ -= std::exchange(step.bytes, 0);
}

absl::Status Staging::CheckVote(Step& step, Purpose purpose,
                                const v1::CommitStepRequest& vote) const {
  const int rank = vote.rank().rank();
  const int world_size = WorldSize(vote);
  if (rank < 0 || rank >= world_size || world_size > kMaxWorldSize) {
    return Invalid("rank is ", rank, " and world_size is ", world_size,
                   ", but 0 <= rank < world_size <= ", kMaxWorldSize, " must hold");
  }
  if (const auto& others = step[purpose].votes;
      !others.empty() && WorldSize(*others.begin()->second) != world_size) {
    return Invalid("world_size is ", world_size, ", but rank ", others.begin()->first, " gave ",
                   WorldSize(*others.begin()->second));
  }
  if (vote.pieces() < 0) return Invalid("pieces is ", vote.pieces(), ", which is negative");
  const auto& staged = step.pieces[rank];
  for (int index = 0; index < vote.pieces(); ++index) {
    if (staged.contains(index)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("piece ", index, " of the step is not staged, or has expired; ", if_lost_));
  }
  return absl::OkStatus();
}

std::optional<std::vector<Staging::Ballot>> Staging::Join(Purpose purpose, const Vote& vote,
                                                          Done done, absl::Time now) {
  Answers answers;
  const absl::MutexLock lock(&mutex_);
  Step& step = steps_[vote->step_id()];
  Meeting& meeting = step[purpose];
  if (meeting.complete && !IsRetry(*vote, meeting.votes) &&
      meeting.outcome.value_or(Outcome()).ok()) {
    answers.Add(std::move(done), Invalid("step_id ", vote->step_id(),
                                         " belongs to another step; choose each at random"));
    return std::nullopt;
  }
  if (meeting.outcome) {
    answers.Add(std::move(done), *meeting.outcome);
    return std::nullopt;
  }
  step.last_call = now;
  if (absl::Status valid = CheckVote(step, purpose, *vote); !valid.ok()) {
    answers.Add(std::move(done), std::move(valid));
    return std::nullopt;
  }
  meeting.waiting.push_back(std::move(done));
  if (meeting.complete) return std::nullopt;

  const v1::Rank& rank = vote->rank();
  if (!rank.failure().empty()) {
    End(step, purpose,
        absl::AbortedError(absl::StrCat("rank ", rank.rank(), " failed, so nothing was applied: ",
                                        rank.failure().substr(0, 1000))),
        answers);
    return std::nullopt;
  }
  meeting.votes[rank.rank()] = vote;
  const absl::Duration timeout =
      rank.has_timeout_ms() ? absl::Milliseconds(rank.timeout_ms()) : kDefaultTimeout;
  meeting.deadline = std::min(meeting.deadline, now + timeout);
  if (std::ssize(meeting.votes) < WorldSize(*vote)) return std::nullopt;

  meeting.complete = true;
  std::vector<Ballot> ballots;
  for (const auto& [number, each] : meeting.votes) {
    if (each->rank().overflowed()) {
      End(step, purpose, Outcome{.skipped = true, .norm = INFINITY}, answers);
      return std::nullopt;
    }
    Ballot& ballot = ballots.emplace_back(each);
    for (int i = 0; i < each->pieces(); ++i) ballot.pieces.push_back(step.pieces[number][i]);
  }
  return ballots;
}

void Staging::Settle(Purpose purpose, uint64_t step_id, const absl::StatusOr<Outcome>& outcome) {
  Answers answers;
  const absl::MutexLock lock(&mutex_);
  Step& step = steps_[step_id];
  if (!outcome.ok()) {  // Every rank is here to be told, and they may try again.
    for (Done& done : std::exchange(step[purpose], {}).waiting)
      answers.Add(std::move(done), outcome);
    return;
  }
  End(step, purpose, outcome, answers);
  if (purpose == Purpose::kMeasure) return;
  const bool measuring = !step[Purpose::kMeasure].waiting.empty();
  if (!measuring) steps_.erase(step_id);  // From here the ledger answers for it.
}

bool Staging::IsCommitting(uint64_t step_id) {
  const absl::MutexLock lock(&mutex_);
  const auto found = steps_.find(step_id);
  if (found == steps_.end()) return false;
  const Meeting& commit = found->second[Purpose::kCommit];
  return commit.complete && !commit.outcome;
}

// A failure ends both meetings, unless the other is under way.
void Staging::End(Step& step, Purpose purpose, const absl::StatusOr<Outcome>& outcome,
                  Answers& answers) {
  Meeting& meeting = step[purpose];
  for (Done& done : meeting.waiting) answers.Add(std::move(done), outcome);
  meeting = {.votes = std::move(meeting.votes), .complete = true, .outcome = outcome};
  if (purpose == Purpose::kCommit) DropPieces(step);
  const Purpose other = purpose == Purpose::kCommit ? Purpose::kMeasure : Purpose::kCommit;
  if (!outcome.ok() && !step[other].complete) End(step, other, outcome, answers);
}

void Staging::Expire(absl::Time now) {
  Answers answers;
  const absl::MutexLock lock(&mutex_);
  for (auto entry = steps_.begin(); entry != steps_.end();) {
    Step& step = entry->second;
    for (const Purpose purpose : {Purpose::kMeasure, Purpose::kCommit}) {
      const Meeting& meeting = step[purpose];
      if (meeting.waiting.empty()) continue;
      step.last_call = now;
      if (meeting.complete || (now < meeting.deadline && !closed_)) continue;
      End(step, purpose, closed_ ? ShuttingDown() : MissingRanks(meeting.votes), answers);
    }
    if (now - step.last_call < kLifetime) {
      ++entry;
      continue;
    }
    bytes_ -= step.bytes;
    steps_.erase(entry++);
  }
}

void Staging::AbortAll(const absl::Status& reason) {
  Answers answers;
  const absl::MutexLock lock(&mutex_);
  for (auto& [id, step] : steps_) {
    if (!step[Purpose::kCommit].complete) End(step, Purpose::kCommit, reason, answers);
  }
}

void Staging::Clear(const absl::Status& reason) {
  AbortAll(reason);
  const absl::MutexLock lock(&mutex_);
  absl::erase_if(steps_,
                 [](auto& entry) { return entry.second[Purpose::kCommit].outcome.has_value(); });
}

void Staging::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
}

}  // namespace embedserve::server
