// What all of a router's writes have in common, once they have been cut into parts.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cluster/errand.h"
#include "proto/wire.h"

namespace embedserve {

// Numbers one router's writes. Thread-safe.
class Tickets {
 public:
  explicit Tickets(uint64_t sender) : sender_(sender) {}

  v1::WriteId NewId();
  // A span without its cells.
  v1::Span Open();
  void Close(const v1::Span& span);

 private:
  const uint64_t sender_;
  std::atomic<uint64_t> sequence_ = 0;
  absl::Mutex mutex_;
  uint64_t last_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<uint64_t> open_ ABSL_GUARDED_BY(mutex_);
};

// One write, which may be planned more than once.
class Write {
 public:
  // Without the caller's `id` it takes one of the router's.
  Write(Tickets& tickets, const v1::WriteId* id);
  Write(const Write&) = delete;
  Write& operator=(const Write&) = delete;
  ~Write();

  // Gives the parts, at most one for each cell, the write's id, and delivers them. Returns how many
  // values were saturated.
  absl::StatusOr<int64_t> Send(std::span<Parcel> parts, Errand& errand);

  // The write's failure, with a warning if some cells may have applied it.
  absl::Status Explain(const absl::Status& failure) const;

 private:
  Tickets& tickets_;
  v1::WriteId id_;
  std::optional<v1::Span> span_;
  uint64_t epoch_ = 0;                           // Of the last plan.
  std::map<int, std::vector<int64_t>> applied_;  // By cell, the generations that it wrote to.
  bool in_doubt_ = false;
};

// The router's calls that change rows, or lead up to that. Each gives the response that a single
// server would.
absl::StatusOr<WireMessage> RouteWrite(const v1::PushRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::CommitStepRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::MeasureStepRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::UpsertRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::BatchUpsertRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::EraseRequest& request, Write& write,
                                       Errand& errand);
absl::StatusOr<WireMessage> RouteWrite(const v1::SetSamplingWeightsRequest& request, Write& write,
                                       Errand& errand);

// An upsert into `table`, whatever the request names.
absl::Status RouteFill(const v1::PlacedTable& table, const v1::UpsertRequest& request, Write& write,
                       Errand& errand);

}  // namespace embedserve
