#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace embedserve::server {

// For each cell, the members that have it. The first is its primary.
using Assignment = std::vector<std::vector<uint64_t>>;

// Gives each cell `replicas` of `members`, or all if there are fewer, so that no member has two
// more copies than another. It moves as few copies as it can find, and then evens out the
// primaries, which moves no data. An assignment that it has made stays as it is.
Assignment Balance(Assignment cells, const std::set<uint64_t>& members, int replicas);

}  // namespace embedserve::server
