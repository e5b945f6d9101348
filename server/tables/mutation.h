#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/tables/catalog.h"
#include "server/tables/shards.h"

namespace embedserve::server {

// A checked request that changes tables. Its effect depends on the request and the tables alone:
// it reads no clock and no random generator.
class Mutation {
 public:
  virtual ~Mutation() = default;

  // The memory that it holds.
  virtual int64_t bytes() const = 0;

  // Does all that can fail or take long, in its turn among mutations, and changes nothing that a
  // reader sees.
  virtual absl::Status Reserve(const Catalog& catalog, const Lanes& lanes) = 0;

  // Makes the change, on the same lanes, while the caller holds Catalog::contents().
  // Only a broken device makes it fail.
  virtual absl::Status Apply(Catalog& catalog, const Lanes& lanes) = 0;
};

// The one way in which tables change. For one thread at a time.
inline absl::Status Mutate(Mutation& mutation, Catalog& catalog, const Lanes& lanes) {
  if (absl::Status reserved = mutation.Reserve(catalog, lanes); !reserved.ok()) return reserved;
  const absl::MutexLock lock(&catalog.contents());
  return mutation.Apply(catalog, lanes);
}

}  // namespace embedserve::server
