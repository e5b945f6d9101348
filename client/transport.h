// Gets requests to the server. The one place that picks a connection or sends anything again.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <span>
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
  // The RPC is a long-lived stream, and Send makes one attempt on it. A transport serves only one
  // such RPC, or else Exchange.
  bool on_stream = false;
};

// Whether the failure is that of the connection, or of a server that is going or not yet back.
bool IsLost(const absl::Status& status);

// A pool with a link for each call in progress. Thread-safe.
class Transport {
 public:
  // `addresses` is one, or several with commas between. It stays with a server until that is lost.
  Transport(const std::string& addresses, const ClientOptions& options);

  // Makes these, with the given ones, the servers to turn to.
  void SetAlternatives(std::span<const std::string> addresses);
  // How many servers it knows.
  int choices();

  // Passes each reply to `on_reply`. Returns only when gRPC has let go of the caller's memory.
  absl::Status Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    OnReply on_reply);
  absl::Status Upload(Method method, NextRequest next, Deadline& deadline, OnReply on_reply);

  // One attempt on a stream in two halves, so that a thread can ask several servers at once.
  absl::StatusOr<std::unique_ptr<Link>> Post(Method method, const grpc::ByteBuffer& request,
                                             const Deadline& deadline);
  absl::Status Collect(std::unique_ptr<Link> link, Deadline& deadline, OnReply on_reply);

  // Runs `attempt` again while it fails for want of a connection, if the server was ever reached.
  absl::Status Retry(Deadline& deadline, absl::FunctionRef<absl::Status()> attempt);
  // The same, and also when an attempt has no answer within `patience`, which then doubles.
  absl::Status Retry(Deadline& deadline, absl::Duration patience,
                     absl::FunctionRef<absl::Status()> attempt);

 private:
  const Endpoint* EndpointAt(absl::string_view address) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Says which server is meant, and turns to the next if that one is lost.
  absl::Status Judge(const Link& link, const absl::Status& status);
  void ForgetIdleLinks();
  std::unique_ptr<Link> NewLink();
  std::unique_ptr<Link> Acquire();
  void Release(std::unique_ptr<Link> link);

  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  const std::string token_;
  const absl::Status token_status_;
  const absl::Duration retry_for_;
  std::atomic<bool> reached_ = false;
  absl::Mutex mutex_;
  std::deque<Endpoint> endpoints_ ABSL_GUARDED_BY(mutex_);        // Links point to them.
  std::vector<const Endpoint*> choices_ ABSL_GUARDED_BY(mutex_);  // The given ones first.
  size_t given_ ABSL_GUARDED_BY(mutex_) = 0;
  const Endpoint* current_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<std::unique_ptr<Link>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
