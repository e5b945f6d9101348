// The C++ client of embedserve.
//
//   embedserve::Client client("127.0.0.1:50051");
//   std::vector<int64_t> ids = {1, 0};
//   auto rows = client.Lookup({.batch = {.features = {{"t"}}, .ids = ids}});
//   if (rows.ok()) Use(rows->values.As<float>());
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/array.h"
#include "embedserve/future.h"
#include "embedserve/options.h"
#include "embedserve/requests.h"
#include "embedserve/v1/cluster.pb.h"
#include "embedserve/v1/service.pb.h"

namespace embedserve {

struct ClientState;

// Thread-safe. Copies share their connections, which are opened when needed.
//
// No call reads its inputs after it has returned. Once the client has reached its server, a call
// that loses the connection is sent again, and a write is still applied exactly once. A refused
// write changes nothing; one that ends with UNAVAILABLE, DEADLINE_EXCEEDED or CANCELLED may have
// been applied. After another client has restored a snapshot, the next write fails with ABORTED.
// In a process forked from one that had made a client, every call fails with FAILED_PRECONDITION.
class Client {
 public:
  // `address` is HOST:PORT, or any other gRPC target. For a cluster it is that of any server, or
  // of several with commas between.
  explicit Client(const std::string& address, ClientOptions options = {});

  // Succeeds too if the table exists with the same definition.
  absl::StatusOr<v1::TableInfo> CreateTable(const v1::Table& table,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<v1::TableInfo> GetTable(const std::string& table,
                                         const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::TableInfo>> ListTables(const CallOptions& options = {}) const;
  absl::Status DropTable(const std::string& table, const CallOptions& options = {}) const;
  // Makes a frozen int8 or int4 copy of a table, and describes the copy.
  absl::StatusOr<v1::TableInfo> QuantizeTable(const QuantizeRequest& request,
                                              const CallOptions& options = {}) const;
  absl::StatusOr<v1::GetStatusResponse> GetStatus(const CallOptions& options = {}) const;
  // OK only if the standard health service says SERVING. Needs no token.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

  // These three fail with FAILED_PRECONDITION on a server that runs alone.
  absl::StatusOr<v1::DescribeClusterResponse> DescribeCluster(
      const CallOptions& options = {}) const;
  // Starts to move all cells off the server with this address, or lets it have cells again.
  absl::Status DrainServer(const std::string& address, bool undo = false,
                           const CallOptions& options = {}) const;
  // Gives up a cell whose copies are lost, and lists the tables that are dropped with it. Without
  // `confirm` it only lists them.
  absl::StatusOr<std::vector<std::string>> AbandonCell(int cell, bool confirm,
                                                       const CallOptions& options = {}) const;

  // A large batch goes in pieces, with the same result. Another caller's write can fall between
  // two pieces, but never within a bag.
  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options = {}) const;

  // One step, applied whole or not at all, even if it goes in pieces.
  absl::StatusOr<WriteResult> Push(const PushRequest& request,
                                   const CallOptions& options = {}) const;

  // One step of several pushes, or of several trainers. It returns when all ranks have called it.
  // If one is missing or fails, all get ABORTED, which names it, and nothing is applied.
  absl::StatusOr<StepResult> Step(const StepRequest& request,
                                  const CallOptions& options = {}) const;
  // The norm of the step's gradient, for clipping. All ranks call it, at most once, before Step.
  absl::StatusOr<MeasureResult> MeasureStep(const StepRequest& request,
                                            const CallOptions& options = {}) const;

  absl::StatusOr<SampleResult> Sample(const SampleRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<SampleResult>> BatchSample(const std::vector<SampleRequest>& requests,
                                                        const CallOptions& options = {}) const;

  // These three are atomic up to ClientOptions::chunk_bytes. Beyond that each chunk is, chunks go
  // in order, and an error says how many ids were written before it.
  absl::StatusOr<WriteResult> Upsert(const UpsertRequest& request,
                                     const CallOptions& options = {}) const;
  // For hashed tables. A key that is not there is no error.
  absl::Status Erase(const EraseRequest& request, const CallOptions& options = {}) const;
  absl::Status SetSamplingWeights(const SetSamplingWeightsRequest& request,
                                  const CallOptions& options = {}) const;

  // Always atomic, and so limited to one message of 1 GiB.
  absl::StatusOr<WriteResult> BatchUpsert(const std::vector<UpsertRequest>& requests,
                                          const CallOptions& options = {}) const;

  absl::Status Scan(const ScanRequest& request, const CallOptions& options = {}) const;

  // Sets all of a table's rows, making it if need be. It happens whole or not at all.
  absl::StatusOr<v1::TableInfo> ImportTable(const ImportRequest& request,
                                            const CallOptions& options = {}) const;

  // Creating, restoring and deleting take as long as the disk does, so they have no timeout unless
  // `options` gives one. None of them is sent again.
  absl::StatusOr<v1::Snapshot> CreateSnapshot(const std::string& name, bool overwrite = false,
                                              const CallOptions& options = {}) const;
  // If `id` is given, the snapshot must have it.
  absl::StatusOr<v1::Snapshot> RestoreSnapshot(const std::string& name,
                                               std::optional<uint64_t> id = {},
                                               const CallOptions& options = {}) const;
  absl::Status DeleteSnapshot(const std::string& name, const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::Snapshot>> ListSnapshots(const CallOptions& options = {}) const;
  // Lets this client's writes go on after a restore that it expected another client to make.
  absl::Status AcceptRestore(const CallOptions& options = {}) const;

  // Starts any call above that takes a request, on another thread:
  //
  //   Future next = client.Async(&Client::Lookup, {.batch = batch});
  //
  // The arrays that the request views must stay as they are until the call has ended. Calls in
  // flight have no order. 64 run at a time, and others queue, which counts against their timeout.
  template <class Result, class Request>
  Future<Result> Async(Result (Client::*call)(const Request&, const CallOptions&) const,
                       std::type_identity_t<Request> request, CallOptions options = {}) const {
    auto result = std::make_shared<Result>();
    auto run = [client = *this, call, request = std::move(request),
                result](const absl::StatusOr<CallOptions>& turn) {
      *result = turn.ok() ? (client.*call)(request, *turn) : Result(turn.status());
    };
    return Future<Result>(Start(std::move(run), std::move(options)), std::move(result));
  }

 private:
  // `run` is called once, with the options to use or the reason not to make the call.
  std::shared_ptr<Task> Start(std::function<void(const absl::StatusOr<CallOptions>&)> run,
                              CallOptions options) const;

  std::shared_ptr<ClientState> state_;
};

}  // namespace embedserve
