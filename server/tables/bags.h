// Ways to rearrange bags. Results live in the arena, or are the input itself.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/jobs.h"
#include "proto/arena.h"
#include "server/tables/layout.h"

namespace embedserve::server {

using kernels::Bags;

// The same bags, less every occurrence of `position`.
Bags Without(const Bags& bags, uint32_t position, Arena& arena);

// The bags numbered `which`, in that order.
Bags Pick(const Bags& bags, std::span<const uint32_t> which, Arena& arena);

// The bags that are not empty.
Bags NotEmpty(const Bags& bags, Arena& arena);

// For each slice, all the bags with just that slice's positions, as its slots. With more than one
// slice, the position kNone goes to none.
std::span<const Bags> BySlice(const Bags& positions, const Layout& layout, Arena& arena);

// The slots of `slice`, and kNone for the positions that are elsewhere.
std::span<const uint32_t> SlotsIn(uint32_t slice, std::span<const uint32_t> positions,
                                  const Layout& layout, Arena& arena);

// Replaces with kNone each position that occurs again later.
void KeepLast(std::span<uint32_t> positions);

}  // namespace embedserve::server
