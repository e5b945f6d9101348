#include "examples/recommender/softmax.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace demo {
namespace {

// out += scale * row.
void AddScaled(float scale, const float* __restrict row, float* __restrict out) {
  for (int i = 0; i < kDim; ++i) out[i] += scale * row[i];
}

}  // namespace

float Score(const float* user, const float* movie) {
  // Separate sums let the compiler use vectors without changing the result.
  std::array<float, 4> sums = {};
  for (int i = 0; i < kDim; i += 16) {
    for (int lane = 0; lane < 4; ++lane) {
      const auto term = [&](int at) { return user[i + at + lane] * movie[i + at + lane]; };
      sums[lane] += (term(0) + term(4)) + (term(8) + term(12));
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double SampledSoftmax(std::span<const float> users, const Candidates& targets,
                      const Candidates& negatives, std::vector<float>& gradients) {
  const size_t batch = targets.ids.size();
  const size_t drawn = negatives.ids.size();
  gradients.assign((2 * batch + drawn) * kDim, 0);
  std::vector<float> weights(drawn + 1);  // The target comes last.
  double loss = 0;
  for (size_t b = 0; b < batch; ++b) {
    const float* user = &users[b * kDim];
    const auto row = [&](size_t n) {
      return n < drawn ? &negatives.rows[n * kDim] : &targets.rows[b * kDim];
    };
    // Subtracting log q makes up for popular movies being drawn more often.
    for (size_t n = 0; n < drawn; ++n) {
      weights[n] = negatives.ids[n] == targets.ids[b] ? -std::numeric_limits<float>::infinity()
                                                      : Score(user, row(n)) - negatives.log_q[n];
    }
    weights[drawn] = Score(user, row(drawn)) - targets.log_q[b];

    const float top = std::ranges::max(weights);
    float total = 0;
    for (float& weight : weights) total += weight = std::exp(weight - top);
    loss -= std::log(weights[drawn] / total);

    weights[drawn] -= total;
    for (size_t n = 0; n <= drawn; ++n) {
      const float slope = weights[n] / (total * batch);
      AddScaled(slope, row(n), &gradients[b * kDim]);
      AddScaled(slope, user, &gradients[(n < drawn ? 2 * batch + n : batch + b) * kDim]);
    }
  }
  return loss;
}

}  // namespace demo
