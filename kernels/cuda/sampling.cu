#include <algorithm>
#include <cstdint>

#include "kernels/cuda/plans.h"
#include "kernels/cuda/task.cuh"
#include "kernels/math/random.h"
#include "kernels/math/weight_tree.h"

namespace embedserve::kernels::cuda {
namespace {

struct SetWeights {
  WeightTree tree;
  const uint32_t* positions;  // Or null for the first `count`.
  const float* weights;       // Or null for zeros.
  float* previous;            // Or null.
  int64_t count;

  DEVICE void Run(int64_t thread) const {
    if (thread >= count) return;
    float& weight = tree.weights[positions == nullptr ? thread : positions[thread]];
    if (previous != nullptr) previous[thread] = weight;
    weight = weights == nullptr ? 0.0F : weights[thread];
  }
};

// Threads whose positions share an ancestor store the same bits in it, and read only the level
// below, so their order does not matter.
struct RecomputeLevel {
  WeightTree tree;
  int level;
  const uint32_t* positions;  // Or null for all `count` nodes of the level.
  int64_t count;

  DEVICE void Run(int64_t thread) const {
    if (thread >= count) return;
    const uint32_t i = thread;
    const bool all = positions == nullptr;
    const uint32_t part = all ? i / tree.Width(level) : positions[i] / tree.part_size;
    const uint32_t node = all ? i % tree.Width(level) : tree.Ancestor(positions[i], level);
    RecomputeNodes(tree, part, level, node, node + 1);
  }
};

struct TotalParts {
  WeightTree tree;

  DEVICE void Run(int64_t thread) const {
    if (thread == 0) RecomputeParts(tree);
  }
};

struct DrawPositions {
  WeightTree tree;
  uint64_t seed;
  uint32_t row;
  uint64_t first_draw;
  uint32_t* positions;
  int64_t count;

  DEVICE void Run(int64_t thread) const {
    if (thread < count) positions[thread] = Draw(DrawBits(seed, row, first_draw + thread));
  }

  DEVICE uint32_t Draw(uint64_t bits) const {
    if (tree.weights == nullptr) return UniformPosition(tree.size(), bits);
    if (tree.Total() == 0) return kNone;
    Descent descent = Descent::Start(tree, bits);
    const double* nodes = tree.sums + tree.RootOffset(descent.part);
    for (int level = tree.RootLevel(); level >= 1; --level) {
      descent.Step(nodes);
      nodes += int64_t{tree.Width(level)} * WeightTree::kFanOut;
    }
    return descent.Finish(tree);
  }
};

struct ScorePositions {
  WeightTree tree;
  const uint32_t* positions;
  float* log_probs;
  int64_t count;

  DEVICE void Run(int64_t thread) const {
    if (thread < count) log_probs[thread] = LogProbability(tree, positions[thread]);
  }
};

// Sets the weights, then recomputes each level in the step of its number.
void PlanChange(Operation& operation, const SetWeights& change) {
  if (change.count == 0) return;
  const WeightTree& tree = change.tree;
  Launch(operation, 0, change, change.count);
  for (int level = 1; level <= tree.RootLevel(); ++level) {
    const int64_t nodes = int64_t{tree.parts} * tree.Width(level);
    const RecomputeLevel task{tree, level, nodes <= change.count ? nullptr : change.positions,
                              std::min(nodes, change.count)};
    Launch(operation, level, task, task.count);
  }
  Launch(operation, Operation::kFinalStep, TotalParts{tree}, 1);
}

}  // namespace

void Plan(Operation& operation, std::span<const BuildJob> jobs) {
  for (const BuildJob& job : jobs) {
    const int64_t count = job.tree.size();
    PlanChange(operation, {job.tree, nullptr, operation.Input(job.weights, count), nullptr, count});
  }
}

void Plan(Operation& operation, std::span<const ReweighJob> jobs) {
  for (const ReweighJob& job : jobs) {
    const auto count = static_cast<int64_t>(job.positions.size());
    PlanChange(operation,
               {job.tree, operation.Input(job.positions), operation.Input(job.weights, count),
                operation.Output(job.previous, count), count});
  }
}

void Plan(Operation& operation, std::span<const DrawJob> jobs) {
  for (const DrawJob& job : jobs) {
    const auto count = static_cast<int64_t>(job.positions.size());
    uint32_t* positions = operation.Output(job.positions.data(), count);
    Launch(operation, Operation::kFinalStep,
           DrawPositions{job.tree, job.seed, job.row, job.first_draw, positions, count}, count);
  }
}

void Plan(Operation& operation, std::span<const ScoreJob> jobs) {
  for (const ScoreJob& job : jobs) {
    const auto count = static_cast<int64_t>(job.positions.size());
    const ScorePositions task{job.tree, operation.Input(job.positions),
                              operation.Output(job.log_probs, count), count};
    Launch(operation, Operation::kFinalStep, task, count);
  }
}

}  // namespace embedserve::kernels::cuda
