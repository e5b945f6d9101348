// The checked form of the jagged batch that Lookup and Push share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/checks.h"

namespace embedserve {

struct Selection {
  uint32_t feature;
  uint32_t bag;  // Within the feature.
};

// Points into the message and the arena.
struct Jagged {
  // The bags of one feature.
  struct Section {
    const v1::Table* table;
    v1::Pooling pooling;
    int64_t first = 0;
    int64_t last = 0;

    bool pooled() const { return pooling != v1::POOLING_UNSPECIFIED; }
  };

  // Calls `find` for each feature in turn. The ids' range is left to the caller, which can check it
  // while it goes through them.
  absl::Status Parse(const v1::Batch& batch, FindTable find, Arena& arena, Threads threads);

  // `status`, saying which table it is about if there is only one.
  absl::Status About(const absl::Status& status) const;

  int64_t bags() const { return offsets.empty() ? ids.size() : std::ssize(offsets) - 1; }
  // Where a bag's ids start.
  int64_t Begin(int64_t bag) const { return offsets.empty() ? bag : offsets[bag]; }
  // Reply rows for bags [first, last), which are the section's.
  int64_t Rows(const Section& section, int64_t first, int64_t last) const {
    return section.pooled() ? last - first : Begin(last) - Begin(first);
  }

  // Calls visit(feature, first, last) with the bags of the reply, in its order.
  template <class Visit>
  void ForEachRun(Visit visit) const {
    if (!select) {
      for (size_t i = 0; i < sections.size(); ++i) visit(i, sections[i].first, sections[i].last);
      return;
    }
    for (const auto [feature, bag] : *select) {
      visit(feature, sections[feature].first + bag, sections[feature].first + bag + 1);
    }
  }

  std::vector<Section> sections;
  Ints ids;
  std::span<const uint32_t> offsets;  // Empty if each id is a bag.
  std::span<const float> weights;
  std::optional<std::span<const Selection>> select;
  bool hashed = false;  // Whether any table is.
  int64_t values = 0;   // In the reply, or in the gradients.
  int dim = 0;          // That of every table, or 0 if they differ.
};

// What the reply to a lookup is like.
struct LookupForm {
  static absl::StatusOr<LookupForm> Of(const v1::LookupRequest& request, const Jagged& batch);

  v1::Dtype dtype = v1::DTYPE_FLOAT32;
  bool packed = false;
  std::vector<int64_t> shape;      // Of its values.
  std::optional<int64_t> lengths;  // How many it has.
};

// Those of a lookup's reply.
void WriteLengths(const Jagged& batch, int32_t* lengths);

// Checks the rest of a push.
absl::StatusOr<std::span<const float>> ParseGradients(const v1::Tensor& gradients,
                                                      const Jagged& batch, Arena& arena,
                                                      Threads threads);

}  // namespace embedserve
