// The dense part of the demo's model, which runs in the trainer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace demo {

inline constexpr int kDim = 64;

// Movies, with their rows and the log-probability that the sampler draws each.
struct Candidates {
  std::span<const int64_t> ids;
  std::span<const float> rows;
  std::span<const float> log_q;
};

// Returns the summed loss of picking each user's target from among it and the negatives.
// `gradients` becomes one row for each user, then for each target, then for each negative.
double SampledSoftmax(std::span<const float> users, const Candidates& targets,
                      const Candidates& negatives, std::vector<float>& gradients);

// The dot product of two rows.
float Score(const float* user, const float* movie);

}  // namespace demo
