// The demo's data: who watched what, in which order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace demo {

struct Ratings {
  // Movies are numbered from 0.
  int64_t movies = 0;
  // Each user's movies, oldest first.
  std::vector<std::vector<int64_t>> users;
};

// Reads the columns userId, movieId and timestamp of a MovieLens file. Row order does not matter.
absl::StatusOr<Ratings> ReadRatings(const std::string& path);

// Users who mostly keep to one genre. Always the same ones.
Ratings GenerateRatings();

}  // namespace demo
