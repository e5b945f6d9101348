// Gets requests to the server. The one place that picks a connection or sends anything again.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/encoder.h"
#include "client/link.h"
#include "embedserve/options.h"

namespace embedserve {

struct Method {
  enum Sending {
    kRepeatable,  // Sending it twice does no harm, so a lost connection is not the end of it.
    kAttempt,     // One attempt within Transport::Retry.
    kOnce,        // Never sent again, and so sent on a new connection, which cannot be stale.
  };

  // Of the RPC in EmbeddingService, or its full path, or empty for the Exchange stream.
  absl::string_view name;
  Sending sending = kRepeatable;
  // The RPC is a long-lived stream like Exchange, and the only such that this transport is used
  // for.
  bool on_stream = false;
};

// A pool with a link for each call in progress. Thread-safe.
class Transport {
 public:
  Transport(std::string address, const ClientOptions& options);

  // Passes each reply to `on_reply`. Returns only when gRPC has let go of the caller's memory.
  absl::Status Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    OnReply on_reply);
  absl::Status Upload(Method method, NextRequest next, Deadline& deadline, OnReply on_reply);

  // Runs `attempt` again while it fails for want of a connection, if the server was ever reached.
  absl::Status Retry(Deadline& deadline, absl::FunctionRef<absl::Status()> attempt);

 private:
  absl::Status Explain(const absl::Status& status) const;
  void ForgetIdleLinks();
  std::unique_ptr<Link> Acquire();
  void Release(std::unique_ptr<Link> link);

  const Endpoint endpoint_;
  const absl::Status token_status_;
  const absl::Duration retry_for_;
  std::atomic<bool> reached_ = false;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Link>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
