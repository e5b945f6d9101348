// How a cluster cuts a table into shares, each a table of its own in one cell.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "embedserve/v1/cluster.pb.h"

namespace embedserve {

// What the cells call the table's shares: "name@generation".
std::string ShareName(const v1::PlacedTable& table);
// The name of the table that a share belongs to. Any other name is returned as it is.
absl::string_view TableOfShare(absl::string_view share);
// The generation in a share's name, or 0.
int64_t GenerationOfShare(absl::string_view share);

bool HasShareIn(const v1::PlacedTable& table, int cell);

// The definition of share `index`.
v1::Table ShareDefinition(const v1::PlacedTable& table, int index);

// Which of `shares` has a key of a hashed table. This is part of the storage format.
int ShareOfKey(int64_t key, uint64_t seed, int shares);

// The cell that gathers the ranks of a step.
inline int LeaderOfStep(uint64_t step_id, int cells) { return static_cast<int>(step_id % cells); }

}  // namespace embedserve
