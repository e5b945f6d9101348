#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "google/protobuf/descriptor.h"
#include "server/rpc/call.h"

namespace embedserve::server {

// gRPC's standard health service. Thread-safe.
//
// The library's own runs on threads that poll every connection, so that each request of any kind
// would be handed from thread to thread.
class Health {
 public:
  static const google::protobuf::ServiceDescriptor& Schema();

  // It answers for `service`, and for the server as a whole, with what `serving` says.
  Health(std::string service, std::function<bool()> serving)
      : service_(std::move(service)), serving_(std::move(serving)) {}

  // By the methods' names in the schema.
  std::map<std::string, Method> Methods();

  // Tells each watch of any change.
  void Update();
  // Says NOT_SERVING from now on, and ends each watch once it has been told.
  void Shutdown();

 private:
  struct Watcher {
    std::weak_ptr<Call> call;
    bool known = false;  // Whether it asks about a service that this server has.
    bool busy = false;   // An operation is pending on the call, or has ended it.
    std::optional<int> told;
  };

  void Check(Call& call, bool known);
  void Watch(Call& call, bool known);
  void Tell(const std::shared_ptr<Watcher>& watcher) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int Status(bool known) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string service_;
  const std::function<bool()> serving_;
  absl::Mutex mutex_;
  bool shut_down_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::shared_ptr<Watcher>> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
