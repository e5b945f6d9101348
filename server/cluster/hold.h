#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/tables/mutation.h"

namespace embedserve::server {

// A cell's part in cutting a snapshot across cells. While it is held, the only writes that it takes
// are those that another cell already has. Thread-safe.
class Hold {
 public:
  // Remembers a write that spans cells, until its sender has shown that it has ended.
  void Note(const Mutation& mutation);
  // Forgets those whose senders would by now have given up.
  void Expire();
  std::vector<v1::WriteId> OpenWrites() const;

  absl::Status Admit(const Mutation& mutation) const;
  bool held() const;

  // `generation` is the snapshot's. The hold lapses unless one of these is called every so often.
  void Begin(int64_t generation);
  // These two are ABORTED if it has lapsed.
  absl::Status Allow(int64_t generation,
                     const google::protobuf::RepeatedPtrField<v1::WriteId>& writes);
  absl::Status End(int64_t generation);
  void Drop();

 private:
  using Key = std::pair<uint64_t, uint64_t>;

  struct Open {
    v1::WriteId id;
    absl::Duration noted_at;
  };

  absl::Status Check(int64_t generation) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  std::map<Key, Open> open_ ABSL_GUARDED_BY(mutex_);  // By sender and ticket.
  int64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration until_ ABSL_GUARDED_BY(mutex_);
  std::set<Key> allowed_ ABSL_GUARDED_BY(mutex_);  // By client and sequence.
};

}  // namespace embedserve::server
