#include "server/batching/staging.h"

#include <utility>

#include "proto/status.h"

namespace embedserve::server {
namespace {

int64_t Cost(const std::shared_ptr<const Gradients>& piece) {
  constexpr int64_t kBookkeepingBytes = 64 << 10;
  return piece == nullptr ? 0 : piece->bytes() + kBookkeepingBytes;
}

}  // namespace

absl::Status Staging::Add(std::shared_ptr<const Gradients> piece, absl::Time now) {
  const v1::Piece& name = piece->request().piece();
  if (name.index() < 0) return Invalid("piece.index is ", name.index(), ", which is negative");
  if (piece->request().has_learning_rate()) {
    return Invalid("a piece has no learning_rate: give it to CommitStep");
  }
  DropExpired(now);
  const absl::MutexLock lock(&mutex_);
  if (bytes_ + Cost(piece) > max_bytes_) {
    return Exhausted("staged pushes are at their limit of ", max_bytes_, " bytes");
  }
  Step& step = steps_[name.step_id()];
  std::shared_ptr<const Gradients>& held = step.pieces[name.index()];
  const int64_t growth = Cost(piece) - Cost(held);
  held = std::move(piece);
  step.expiry = now + kLifetime;
  step.bytes += growth;
  bytes_ += growth;
  return absl::OkStatus();
}

absl::StatusOr<Push::Pieces> Staging::Take(const v1::CommitStepRequest& commit, absl::Time now) {
  if (commit.pieces() < 0) return Invalid("pieces is ", commit.pieces(), ", which is negative");
  DropExpired(now);
  Step step;
  {
    const absl::MutexLock lock(&mutex_);
    if (auto node = steps_.extract(commit.step_id())) step = std::move(node.mapped());
    bytes_ -= step.bytes;
  }
  Push::Pieces pieces;
  for (int index = 0; index < commit.pieces(); ++index) {
    const auto found = step.pieces.find(index);
    if (found == step.pieces.end()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "piece ", index, " of the step is not staged, or has expired; nothing was applied"));
    }
    pieces.push_back(found->second);
  }
  if (!pieces.empty() && pieces.size() < step.pieces.size()) {
    return Invalid("pieces is ", commit.pieces(), ", but ", step.pieces.size(),
                   " were staged; nothing was applied");
  }
  return pieces;
}

void Staging::DropExpired(absl::Time now) {
  const absl::MutexLock lock(&mutex_);
  for (auto step = steps_.begin(); step != steps_.end();) {
    if (step->second.expiry > now) {
      ++step;
      continue;
    }
    bytes_ -= step->second.bytes;
    steps_.erase(step++);
  }
}

}  // namespace embedserve::server
