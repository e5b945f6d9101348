// Gets requests to the server. The one place that picks a connection or sends anything again.
#pragma once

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
  enum Effect { kReads, kWrites };

  // Of the RPC in EmbeddingService, or its full path, or empty for the Exchange stream.
  absl::string_view name;
  Effect effect;
  // For a write on the Exchange stream: a table that it names.
  absl::string_view table;
};

// Its request is an empty message.
inline constexpr Method kHealthCheck = {"/grpc.health.v1.Health/Check", Method::kReads};

// A pool with a link for each call in progress. Thread-safe.
class Transport {
 public:
  Transport(std::string address, const ClientOptions& options);

  // Passes each reply to `on_reply`. Returns only when gRPC has let go of the caller's memory.
  absl::Status Send(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    OnReply on_reply);

 private:
  absl::Status SendOnLiveLink(std::unique_ptr<Link>& link, Method method,
                              const grpc::ByteBuffer& request, Deadline& deadline,
                              OnReply on_reply);
  std::unique_ptr<Link> Acquire();
  void Release(std::unique_ptr<Link> link);

  const Endpoint endpoint_;
  const absl::Status token_status_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Link>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve
