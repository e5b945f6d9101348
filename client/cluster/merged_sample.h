#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster/courier.h"
#include "client/cluster/portions.h"
#include "embedserve/array.h"
#include "proto/sampling.h"
#include "proto/wire.h"

namespace embedserve {

// A sample from a split table, with exactly the distribution that one server gives.
//
// In each round every share draws a list by itself. Each draw of the sample picks a share in
// proportion to the weight that is left there, and takes the next from its list. The round ends at
// a list that has run out. What was not taken has decided nothing, and is dropped.
class MergedSample {
 public:
  // The request and the table must outlive it.
  MergedSample(const v1::SampleRequest& request, const SampleForm& form,
               const v1::PlacedTable& table);

  bool done() const { return rounds_ > 0 && found_ == form_.count; }
  // Appends a call for each share, and then takes in their answers.
  void Ask(std::vector<Parcel>& parcels) const;
  absl::Status Take(std::span<const Parcel> parcels);

  WireMessage Encode() const;

 private:
  struct List;

  absl::Status Begin(std::span<const Parcel> parcels, bool weighted, double total);
  absl::StatusOr<List> Read(const Parcel& parcel) const;
  absl::Status Merge(std::span<List> lists, double total);
  size_t row_bytes() const;

  const v1::SampleRequest& request_;
  const SampleForm form_;
  const Portions given_;
  std::vector<std::vector<int64_t>> barred_;  // By share, like the next.
  std::vector<double> odds_;                  // Of being picked next, as far as is known.
  int rounds_ = 0;
  int64_t found_ = 0;
  Array ids_;
  Array log_probs_;
  Array rows_;
  Array given_log_probs_;
};

}  // namespace embedserve
