// What the copies of a Client share.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/decoder.h"
#include "client/shared_pool.h"
#include "client/transport.h"
#include "client/workers.h"
#include "embedserve/client.h"

namespace embedserve {

// The dims that tables had when last seen. A table may have been dropped and made anew since, so
// these are hints, which whoever uses them must check against the server's answers.
class DimHints {
 public:
  // Of each feature's table, or 0 where there is no hint.
  std::vector<int> Of(const std::vector<Feature>& features);
  void Replace(const google::protobuf::RepeatedPtrField<v1::TableInfo>& tables);
  void Add(const v1::Table& table);

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, int> dims_ ABSL_GUARDED_BY(mutex_);
};

uint64_t RandomId();

struct ClientState {
  ClientState(const std::string& address, ClientOptions settings);

  // Every call starts with this.
  static absl::StatusOr<Deadline> Begin(const ClientState* state, const CallOptions& options);

  // A call with one reply. The overload without a decoder is for replies without tensors.
  absl::Status Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    google::protobuf::Message& reply, Decoder& decoder);
  absl::Status Call(Method method, absl::StatusOr<Outgoing> request, Deadline& deadline,
                    google::protobuf::Message& reply);

  // Has `attempt` send a write under a new id, and again under that id if the connection is lost.
  absl::Status Write(Deadline& deadline,
                     absl::FunctionRef<absl::Status(const v1::WriteId&)> attempt);

  absl::Status ExplainAbort(const absl::Status& status, uint64_t sent_epoch, Deadline& deadline);

  // Comes before a client's first read of rows or write, so that no restore falls between
  // unnoticed.
  absl::Status LearnEpoch(Deadline& deadline);
  // Takes the server's epoch too, if none is held.
  absl::StatusOr<v1::GetStatusResponse> GetStatus(Deadline& deadline);
  // These two renew `dims` too.
  absl::StatusOr<v1::TableInfo> GetTable(const std::string& table, Deadline& deadline);
  absl::StatusOr<v1::ListTablesResponse> ListTables(Deadline& deadline);

  const ClientOptions options;
  Transport transport;
  Workers workers;
  DimHints dims;
  SharedPool shared;

  static constexpr int64_t kNoEpoch = -1;
  std::atomic<int64_t> epoch = kNoEpoch;
  const uint64_t client_id = RandomId();
  std::atomic<uint64_t> writes = 0;
};

}  // namespace embedserve
