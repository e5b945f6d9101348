// What the copies of a Client share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/decoder.h"
#include "client/shared_pool.h"
#include "client/throttle.h"
#include "client/transport.h"
#include "client/workers.h"
#include "embedserve/client.h"
#include "proto/random_id.h"

namespace embedserve {

class Cluster;
class Router;

// The dims that tables had when last seen. A table may have been dropped and made anew since, so
// these are hints, which whoever uses them must check against the server's answers.
class DimHints {
 public:
  // Of each feature's table, or 0 where there is no hint.
  std::vector<int> Of(const std::vector<Feature>& features);
  // Takes anything that has definitions.
  template <class Tables>
  void Replace(const Tables& tables) {
    const absl::MutexLock lock(&mutex_);
    dims_.clear();
    for (const auto& table : tables) dims_[table.definition().name()] = table.definition().dim();
  }
  void Forget() { Replace(std::span<const v1::TableInfo>()); }
  void Add(const v1::Table& table);

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, int> dims_ ABSL_GUARDED_BY(mutex_);
};

struct ClientState {
  ClientState(const std::string& address, ClientOptions settings);
  ~ClientState();

  // Every call starts with this.
  static absl::StatusOr<Deadline> Begin(const ClientState* state, const CallOptions& options);

  // A call with one reply. The overload without a decoder is for replies without tensors.
  absl::Status Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    google::protobuf::Message& reply, Decoder& decoder);
  absl::Status Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    google::protobuf::Message& reply);

  absl::Status Scan(const v1::ScanRequest& request, Deadline& deadline, OnReply on_page);
  // Comes before a call that is sent only once: turns to a server that answers.
  absl::Status FindServer(Deadline& deadline);

  // The router, if `method` goes through one, which then does all the retrying. Else null.
  absl::StatusOr<Router*> RouterFor(absl::string_view method, Deadline& deadline);

  // Has `attempt` send a write under a new id, and again under that id if the connection is lost.
  absl::Status Write(absl::string_view method, Deadline& deadline,
                     absl::FunctionRef<absl::Status(const v1::WriteId&)> attempt);

  absl::Status ExplainAbort(const absl::Status& status, uint64_t sent_epoch, Deadline& deadline);

  // Comes before a client's first read of rows or write, so that no restore falls between
  // unnoticed.
  absl::Status LearnEpoch(Deadline& deadline);
  // Takes the server's epoch too, if none is held.
  absl::StatusOr<v1::GetStatusResponse> GetStatus(Deadline& deadline);
  // These three renew `dims` too.
  absl::StatusOr<v1::TableInfo> GetTable(const std::string& table, Deadline& deadline);
  absl::StatusOr<v1::ListTablesResponse> ListTables(Deadline& deadline);
  absl::Status RenewDims(Deadline& deadline);
  // Comes once a table has been dropped, so that no write is planned with it.
  void DoubtTables();

  // A cluster's shares are pieces already.
  int64_t piece_bytes() const;

  const ClientOptions options;
  Transport transport;
  Throttle throttle;
  Workers workers;
  DimHints dims;
  SharedPool shared;

  enum class Server : uint8_t { kUnknown, kAlone, kClustered };
  std::atomic<Server> server = Server::kUnknown;
  const std::unique_ptr<Cluster> cluster;
  bool routes() const { return server == Server::kClustered && options.direct; }

  static constexpr int64_t kNoEpoch = -1;
  std::atomic<int64_t> epoch = kNoEpoch;
  const uint64_t client_id = RandomId();
  std::atomic<uint64_t> writes = 0;
};

}  // namespace embedserve
