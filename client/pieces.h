// What lookups and pushes that go in pieces have in common.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "client/client_state.h"
#include "client/relocate.h"
#include "client/split.h"

namespace embedserve {

// What a call gave, or nothing if it did not fit the dims that it was planned with.
template <class Result>
using Attempt = std::optional<absl::StatusOr<Result>>;

// Runs `attempt` with the hinted dims, and again if it failed because they were out of date.
template <class Result>
Attempt<Result> WithDims(ClientState& state, const Batch& batch, Deadline& deadline,
                         absl::FunctionRef<Attempt<Result>(std::span<const int>)> attempt) {
  const auto known = [](std::span<const int> dims) { return std::ranges::count(dims, 0) == 0; };
  Attempt<Result> result;
  const std::vector<int> hinted = state.dims.Of(batch.features);
  if (known(hinted)) result = attempt(hinted);
  if (result && !absl::IsInvalidArgument(result->status()) &&
      !absl::IsResourceExhausted(result->status())) {
    return result;
  }
  if (const absl::Status renewed = state.RenewDims(deadline); !renewed.ok()) {
    return result.value_or(renewed);
  }
  const std::vector<int> current = state.dims.Of(batch.features);
  return current != hinted && known(current) ? attempt(current) : result;
}

inline absl::Status InWholeBatch(const absl::Status& refusal, const Piece& piece) {
  return Relocated(refusal, {{"ids", piece.ids.begin},
                             {"weights", piece.ids.begin},
                             {"lengths", piece.bags.begin},
                             {"select", piece.select.begin},
                             {"gradients", piece.values.begin}});
}

}  // namespace embedserve
