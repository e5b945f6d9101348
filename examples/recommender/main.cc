// Trains a recommender whose tables live on an embedserve server: the mean of a user's last
// movies predicts the next one. Each user's very last movie is held out to measure recall.
#include <embedserve/client.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <random>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "examples/recommender/ratings.h"
#include "examples/recommender/softmax.h"
#include "proto/status.h"

ABSL_FLAG(std::string, server, "127.0.0.1:50051", "The server's address, as HOST:PORT");

namespace demo {
namespace {

namespace v1 = embedserve::v1;
using embedserve::Client;

constexpr size_t kHistory = 8;
constexpr size_t kBatch = 512;
constexpr int kNegatives = 256;
constexpr int kEpochs = 5;
constexpr int kTop = 20;

// A movie has one row as part of a history, and one as a candidate.
constexpr const char* kWatched = "demo.watched";
constexpr const char* kCandidates = "demo.candidates";

// A user's movies so far. The last is the one to predict.
using Example = std::span<const int64_t>;

// For a batch of examples: a bag of each one's history, and then single candidates.
struct Inputs {
  explicit Inputs(std::span<const Example> examples) : bags(std::ssize(examples)) {
    for (const Example example : examples) {
      lengths.push_back(std::min(example.size() - 1, kHistory));
      ids.insert(ids.end(), example.end() - 1 - lengths.back(), example.end() - 1);
      targets.push_back(example.back());
    }
  }

  void AddCandidates(std::span<const int64_t> movies) {
    ids.insert(ids.end(), movies.begin(), movies.end());
    lengths.insert(lengths.end(), movies.size(), 1);
  }

  embedserve::Batch batch() const {
    return {{{kWatched, v1::POOLING_MEAN, bags}, {kCandidates}}, ids, lengths};
  }

  int64_t bags;
  std::vector<int64_t> ids, lengths, targets;
};

std::vector<int64_t> AllMovies(const Ratings& ratings) {
  std::vector<int64_t> ids(ratings.movies);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

absl::Status CreateTables(const Client& client, const Ratings& ratings) {
  for (const char* name : {kWatched, kCandidates}) {
    // An earlier run may have left it.
    if (absl::Status s = client.DropTable(name); !s.ok() && !absl::IsNotFound(s)) return s;
    v1::Table table;
    table.set_name(name);
    table.set_rows(ratings.movies);
    table.set_dim(kDim);
    table.mutable_initializer()->mutable_normal()->set_stddev(0.05);
    table.mutable_optimizer()->mutable_adagrad();
    table.mutable_optimizer()->set_learning_rate(0.1);
    RETURN_IF_ERROR(client.CreateTable(table).status());
  }
  std::vector<float> weights(ratings.movies);
  for (const Example watched : ratings.users) {
    for (const int64_t movie : watched.first(watched.size() - 1)) ++weights[movie];
  }
  for (float& weight : weights) weight = std::pow(weight, 0.75F);
  return client.SetSamplingWeights({kCandidates, AllMovies(ratings), weights});
}

// Returns the summed loss.
absl::StatusOr<double> TrainStep(const Client& client, std::span<const Example> examples,
                                 uint64_t seed) {
  Inputs inputs(examples);
  inputs.AddCandidates(inputs.targets);
  ASSIGN_OR_RETURN(const auto found, client.Lookup({inputs.batch()}));
  ASSIGN_OR_RETURN(const auto drawn, client.Sample({.table = kCandidates,
                                                    .count = kNegatives,
                                                    .seed = seed,
                                                    .include_rows = true,
                                                    .given_ids = inputs.targets}));
  const std::span<const float> rows = found.values.As<float>();
  std::vector<float> gradients;
  const double loss = SampledSoftmax(
      rows.first(rows.size() / 2),
      {inputs.targets, rows.last(rows.size() / 2), drawn.given_log_probs.As<float>()},
      {drawn.ids.As<int64_t>(), drawn.rows.As<float>(), drawn.log_probs.As<float>()}, gradients);
  inputs.AddCandidates(drawn.ids.As<int64_t>());
  RETURN_IF_ERROR(client.Push({inputs.batch(), gradients}).status());
  return loss;
}

absl::Status Train(const Client& client, std::vector<Example> examples) {
  std::mt19937_64 random(1);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    const absl::Time start = absl::Now();
    std::ranges::shuffle(examples, random);
    double loss = 0;
    for (size_t first = 0; first < examples.size(); first += kBatch) {
      const size_t size = std::min(kBatch, examples.size() - first);
      ASSIGN_OR_RETURN(const double part, TrainStep(client, {&examples[first], size}, random()));
      loss += part;
    }
    std::cout << absl::StrFormat("epoch %d/%d: loss %.3f, %.1f s\n", epoch, kEpochs,
                                 loss / examples.size(),
                                 absl::ToDoubleSeconds(absl::Now() - start));
  }
  return absl::OkStatus();
}

// How often the last movie is among the best of those that the user had not seen.
absl::StatusOr<double> Recall(const Client& client, const Ratings& ratings,
                              std::span<const Example> examples) {
  Inputs inputs(examples);
  inputs.AddCandidates(AllMovies(ratings));
  ASSIGN_OR_RETURN(const auto found, client.Lookup({inputs.batch()}));
  const float* user = found.values.As<float>().data();
  const float* movies = user + examples.size() * kDim;
  std::vector<float> scores(ratings.movies);
  double hits = 0;
  for (const Example example : examples) {
    for (size_t m = 0; m < scores.size(); ++m) scores[m] = Score(user, movies + m * kDim);
    const float target = scores[example.back()];
    for (const int64_t seen : example) scores[seen] = -INFINITY;
    hits += std::ranges::count_if(scores, [&](float score) { return score >= target; }) < kTop;
    user += kDim;
  }
  return hits / examples.size();
}

absl::StatusOr<uint64_t> Checksum(const Client& client) {
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  const auto add = [&](const embedserve::ScanResult& part) {
    XXH3_64bits_update(&hash, part.rows.data(), part.rows.As<float>().size_bytes());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(client.Scan({.tables = {kWatched, kCandidates}, .consume = add}));
  return XXH3_64bits_digest(&hash);
}

absl::Status Run(const Client& client, const char* path) {
  if (path == nullptr) std::cout << "No ratings file given, so the data is generated.\n";
  ASSIGN_OR_RETURN(const Ratings ratings, path != nullptr ? ReadRatings(path) : GenerateRatings());
  std::vector<Example> training;
  std::vector<Example> held_out;
  for (const Example watched : ratings.users) {
    for (size_t size = 2; size <= watched.size(); ++size) {
      (size < watched.size() ? training : held_out).push_back(watched.first(size));
    }
  }
  if (training.empty()) return absl::InvalidArgumentError("no user has rated three movies");
  std::cout << absl::StrFormat("%d users, %d movies, %d training examples\n", ratings.users.size(),
                               ratings.movies, training.size());
  RETURN_IF_ERROR(CreateTables(client, ratings));
  RETURN_IF_ERROR(Train(client, std::move(training)));
  ASSIGN_OR_RETURN(const double recall, Recall(client, ratings, held_out));
  ASSIGN_OR_RETURN(const uint64_t checksum, Checksum(client));
  std::cout << absl::StrFormat("recall@%d: %.3f\nchecksum: %016x\n", kTop, recall, checksum);
  return absl::OkStatus();
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("embedserve_demo [--server=HOST:PORT] [ratings.csv]");
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  if (words.size() > 2) {
    std::cerr << "Usage: " << absl::ProgramUsageMessage() << "\n";
    return 2;
  }
  std::cout << std::unitbuf;
  const char* token = std::getenv("EMBEDSERVE_TOKEN");
  const embedserve::Client client(absl::GetFlag(FLAGS_server), {.token = token ? token : ""});
  const absl::Status status = demo::Run(client, words.size() > 1 ? words[1] : nullptr);
  if (!status.ok()) std::cerr << "embedserve_demo: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
