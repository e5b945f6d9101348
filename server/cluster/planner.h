#pragma once

#include <map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/cluster/registry.h"

namespace embedserve::server {

// Decides where the cells are meant to be, and forgets servers that have gone. Every server has
// one, and that of the running server with the lowest id acts. Not thread-safe.
class Planner {
 public:
  Planner(Registry& registry, MemberId self, absl::Duration replace_after)
      : registry_(registry), self_(self), replace_after_(replace_after) {}

  absl::Status Step();

 private:
  bool HasGone(const View& view, MemberId member) const;

  Registry& registry_;
  const MemberId self_;
  const absl::Duration replace_after_;
  std::map<MemberId, absl::Duration> absent_since_;
  std::pair<int64_t, size_t> settled_;  // The revision and the count of gone members last acted on.
};

// The view's plan, with the servers that have joined, and without those that drain or are `gone`.
state::Plan PlanFor(const View& view, const std::vector<MemberId>& gone);

// Whether a cell's copies are just those of the plan, with its primary.
bool IsInPlace(const state::Cell& record, const state::Plan::Cell& plan);

}  // namespace embedserve::server
