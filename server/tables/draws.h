#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "kernels/jobs.h"
#include "server/tables/read.h"

namespace embedserve::server {

// Turns the kernels' draws with replacement into a sample from one tree, with exclusions and
// perhaps without replacement.
//
// It rejects what is excluded or already drawn, which leaves exactly the wanted distribution. When
// too few draws get through, it draws with those positions masked out instead. Every decision
// depends on earlier draws alone, so a seed gives one sample whatever else is in the batch.
class Draws {
 public:
  // Fills `source.positions`, whose tree may be uniform.
  Draws(const kernels::DrawJob& source, bool distinct, std::span<const uint32_t> excluded);
  // Without weights `out` gets ranks, not positions, since some positions hold no row.
  static Draws From(const Table& table, uint64_t seed, bool distinct, const Ids& excluded,
                    std::span<uint32_t> out);

  bool done() const { return found_ == source_.positions.size(); }
  size_t found() const { return found_; }
  // What can no longer be drawn.
  const absl::flat_hash_set<uint32_t>& barred() const { return barred_; }
  const kernels::DrawJob& source() const { return source_; }

  // Adds the next draws to one of the two lists.
  void Ask(std::vector<kernels::DrawJob>& plain, Jobs::Masked& masked);
  // Takes them in, once they are made. Fails if nothing is left to draw.
  absl::Status Collect();

 private:
  bool filtered() const { return distinct_ || !barred_.empty(); }

  kernels::DrawJob source_;  // Its first_draw moves on.
  bool distinct_;
  size_t found_ = 0;
  double yield_ = 1;  // The share of the last round's draws that got through.
  absl::flat_hash_set<uint32_t> barred_;
  std::vector<uint32_t> candidates_;
  std::vector<uint32_t> mask_;  // Sorted. Empty until rejection gets slow.
  std::vector<float> masked_weights_;
};

}  // namespace embedserve::server
