#include "server/tables/sample.h"

#include <algorithm>
#include <utility>

#include "proto/limits.h"
#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<std::unique_ptr<Sample>> Sample::Prepare(const v1::SampleRequest& request,
                                                        const TableNames& names,
                                                        const Shards& shards) {
  auto sample = std::make_unique<Sample>();
  const auto find = [&](absl::string_view name) -> absl::StatusOr<const v1::Table*> {
    ASSIGN_OR_RETURN(sample->table_, names.Find(name));
    return &sample->table_->definition();
  };
  ASSIGN_OR_RETURN(sample->form_, SampleForm::Of(request, find, sample->arena_, ThreadsOf(shards)));
  sample->result_.packed = sample->form_.packed;
  if (sample->table_ != nullptr) RETURN_IF_ERROR(sample->ParseTable(request));
  return sample;
}

absl::Status Sample::ParseTable(const v1::SampleRequest& request) {
  RETURN_IF_ERROR(table_->CheckDevices());
  ASSIGN_OR_RETURN(excluded_, table_->ParseIds(request.exclude(), "exclude", arena_));
  if (request.has_given_ids()) {
    ASSIGN_OR_RETURN(given_, table_->ParseIds(request.given_ids(), "given_ids", arena_));
  }
  if (request.include_rows()) {
    ASSIGN_OR_RETURN(rows_dtype_, ParseRowDtype(form_.dtype));
  }
  return absl::OkStatus();
}

int64_t Sample::bytes() const {
  return reply_bytes() + static_cast<int64_t>(arena_.bytes() + 2 * form_.weights.size_bytes() +
                                              form_.rows() * sizeof(Draws));
}

absl::StatusOr<Read::State> Sample::Advance(const Round& round) {
  if (stage_ == Stage::kScoring) {
    Finish();
    return State::kDone;
  }
  if (stage_ == Stage::kNew) {
    drawn_ = arena_.New<uint32_t>(form_.rows() * form_.count);
    RETURN_IF_ERROR(table_ != nullptr ? StartTable() : StartWeights(round));
  }
  ASSIGN_OR_RETURN(const bool drawing, Draw(round.jobs[device_]));
  stage_ = drawing ? Stage::kDrawing : Stage::kScoring;
  if (!drawing) RETURN_IF_ERROR(Score(round));
  return State::kWaiting;
}

absl::Status Sample::StartTable() {
  RETURN_IF_ERROR(form_.CheckSize(table_->size()));
  device_ = table_->home_device();
  draws_.push_back(Draws::From(*table_, form_.seed, form_.distinct, excluded_, drawn_));
  return absl::OkStatus();
}

absl::Status Sample::StartWeights(const Round& round) {
  const auto tree_of = [&](int64_t row) {
    return kernels::WeightTree{.part_size = form_.offsets[row + 1] - form_.offsets[row]};
  };
  size_t bytes = 0;
  for (int64_t row = 0; row < form_.rows(); ++row) bytes += TreeBytes(tree_of(row));
  ASSIGN_OR_RETURN(trees_, round.shards.device(device_).AllocateScratch(bytes));
  std::byte* memory = trees_.get();
  draws_.reserve(form_.rows());
  for (uint32_t row = 0; row < form_.rows(); ++row) {
    kernels::WeightTree tree = tree_of(row);
    PlaceTree(tree, memory);
    memory += TreeBytes(tree);
    round.jobs[device_].builds.push_back({tree, form_.weights.data() + form_.offsets[row]});
    const kernels::DrawJob job{tree, form_.seed, row, 0,
                               drawn_.subspan(row * form_.count, form_.count)};
    draws_.emplace_back(job, form_.distinct, std::span<const uint32_t>());
  }
  return absl::OkStatus();
}

// Returns whether it has asked for more draws.
absl::StatusOr<bool> Sample::Draw(Jobs& jobs) {
  Jobs::Masked masked;
  bool drawing = false;
  for (Draws& draws : draws_) {
    if (stage_ == Stage::kDrawing && !draws.done()) {
      const absl::Status status = draws.Collect();
      RETURN_IF_ERROR(table_ != nullptr ? table_->About(status) : status);
    }
    if (draws.done()) continue;
    draws.Ask(jobs.draws, masked);
    drawing = true;
  }
  if (!masked.draws.empty()) jobs.masked.push_back(std::move(masked));
  return drawing;
}

absl::Status Sample::Score(const Round& round) {
  kernels::Device& host = round.shards.host();
  const std::vector<int64_t> shape =
      form_.one_row ? std::vector{form_.count} : std::vector{form_.rows(), form_.count};
  ASSIGN_OR_RETURN(result_.ids, Array::Allocate(host, v1::DTYPE_INT64, shape));
  const std::span<int64_t> ids = result_.ids.As<int64_t>();
  if (table_ == nullptr) {
    std::ranges::copy(drawn_, ids.begin());
    ASSIGN_OR_RETURN(result_.log_probs, Array::Allocate(host, v1::DTYPE_FLOAT32, shape));
    float* log_probs = result_.log_probs.As<float>().data();
    for (const Draws& draws : draws_) {
      const kernels::DrawJob& job = draws.source();
      round.jobs[device_].scores.push_back(
          {job.tree, job.positions, log_probs + job.row * form_.count});
    }
    return absl::OkStatus();
  }

  const Table& table = *table_;
  if (!table.progress.weights) {
    for (uint32_t& drawn : drawn_) drawn = table.PositionOfRank(drawn);
  }
  std::ranges::transform(drawn_, ids.begin(), [&](uint32_t at) { return table.IdAt(at); });
  RETURN_IF_ERROR(ScoreTable(drawn_, result_.log_probs, round));
  if (given_) RETURN_IF_ERROR(ScoreGiven(round));
  if (rows_dtype_) {
    fetch_.emplace(*table_, Fetch::Source::kServed, kernels::Pooling::kNone, Bags{drawn_}, arena_);
    ASSIGN_OR_RETURN(result_.rows, fetch_->StartArray(*rows_dtype_, round));
  }
  return absl::OkStatus();
}

absl::Status Sample::ScoreGiven(const Round& round) {
  table_->Resolve(*given_);
  for (size_t i = 0; i < given_->keys.size(); ++i) {
    if (given_->positions[i] != kernels::kNone) continue;
    absent_.push_back(i);
    given_->positions[i] = 0;  // Any will do, as Finish overwrites its score.
  }
  return ScoreTable(given_->positions, result_.given_log_probs, round);
}

void Sample::Finish() {
  if (fetch_) fetch_->Finish();
  for (const size_t i : absent_) result_.given_log_probs.As<float>()[i] = -INFINITY;
}

absl::Status Sample::ScoreTable(std::span<const uint32_t> positions, Array& out,
                                const Round& round) {
  ASSIGN_OR_RETURN(
      out, Array::Allocate(round.shards.host(), v1::DTYPE_FLOAT32, {std::ssize(positions)}));
  const std::span<float> log_probs = out.As<float>();
  if (const std::optional<SamplingWeights>& weights = table_->progress.weights) {
    round.jobs[device_].scores.push_back({weights->tree, positions, log_probs.data()});
    return absl::OkStatus();
  }
  const uint32_t padding = table_->padding();
  const int64_t choices = table_->size() - (padding == kernels::kNone ? 0 : 1);
  const float uniform = kernels::Log(1.0 / static_cast<double>(std::max<int64_t>(choices, 1)));
  std::ranges::transform(positions, log_probs.begin(), [&](uint32_t position) {
    return position == padding ? -INFINITY : uniform;
  });
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<BatchSample>> BatchSample::Prepare(
    const v1::BatchSampleRequest& request, const Catalog& catalog) {
  RETURN_IF_ERROR(CheckLimit("requests", request.requests_size(), kMaxFeatures));
  auto batch = std::make_unique<BatchSample>();
  const std::shared_ptr<const TableNames> names = catalog.Names();
  int64_t reply_bytes = 0;
  for (const v1::SampleRequest& each : request.requests()) {
    auto sample = Sample::Prepare(each, *names, catalog.shards());
    RETURN_IF_ERROR(AboutRequest(batch->samples_.size(), sample.status()));
    reply_bytes += (*sample)->reply_bytes();
    batch->waiting_.push_back(batch->samples_.size());
    batch->samples_.push_back(*std::move(sample));
  }
  RETURN_IF_ERROR(CheckLimit("reply bytes", reply_bytes, kMaxReplyBytes));
  return batch;
}

int64_t BatchSample::bytes() const {
  int64_t bytes = 0;
  for (const auto& sample : samples_) bytes += sample->bytes();
  return bytes;
}

absl::StatusOr<Read::State> BatchSample::Advance(const Round& round) {
  for (const size_t i : std::exchange(waiting_, {})) {
    const absl::StatusOr<State> state = samples_[i]->Advance(round);
    RETURN_IF_ERROR(AboutRequest(i, state.status()));
    if (*state == State::kWaiting) waiting_.push_back(i);
  }
  return waiting_.empty() ? State::kDone : State::kWaiting;
}

}  // namespace embedserve::server
