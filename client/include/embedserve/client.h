// The C++ client of embedserve.
//
//   embedserve::Client client("127.0.0.1:50051");
//   std::vector<int64_t> ids = {1, 0};
//   auto rows = client.Lookup({.batch = {.features = {{"t"}}, .ids = ids}});
//   if (rows.ok()) Use(rows->values.As<float>());
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/array.h"
#include "embedserve/future.h"
#include "embedserve/options.h"
#include "embedserve/requests.h"
#include "embedserve/v1/service.pb.h"

namespace embedserve {

struct ClientState;

// Thread-safe. Copies share their connections, which are opened when needed.
//
// No call reads its inputs after it has returned. A refused write changes nothing; one that ends
// with UNAVAILABLE, DEADLINE_EXCEEDED or CANCELLED may have been applied, and is never sent twice.
// In a process forked from one that had made a client, every call fails with FAILED_PRECONDITION.
class Client {
 public:
  // `address` is HOST:PORT, or any other gRPC target.
  explicit Client(std::string address, ClientOptions options = {});

  // Succeeds too if the table exists with the same definition.
  absl::StatusOr<v1::TableInfo> CreateTable(const v1::Table& table,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<v1::TableInfo> GetTable(const std::string& table,
                                         const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::TableInfo>> ListTables(const CallOptions& options = {}) const;
  absl::Status DropTable(const std::string& table, const CallOptions& options = {}) const;
  absl::StatusOr<v1::GetStatusResponse> GetStatus(const CallOptions& options = {}) const;
  // OK only if the standard health service says SERVING. Needs no token.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

  // A large batch goes in pieces, with the same result. Another caller's write can fall between
  // two pieces, but never within a bag.
  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options = {}) const;

  // One step, applied whole or not at all, even if it goes in pieces.
  absl::StatusOr<WriteResult> Push(const PushRequest& request,
                                   const CallOptions& options = {}) const;
  absl::StatusOr<WriteResult> CommitStep(const CommitStepRequest& request,
                                         const CallOptions& options = {}) const;

  absl::StatusOr<SampleResult> Sample(const SampleRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<SampleResult>> BatchSample(const std::vector<SampleRequest>& requests,
                                                        const CallOptions& options = {}) const;

  // These two are atomic up to ClientOptions::chunk_bytes. Beyond that each chunk is, chunks go in
  // order, and an error says how many ids were written before it.
  absl::StatusOr<WriteResult> Upsert(const UpsertRequest& request,
                                     const CallOptions& options = {}) const;
  absl::Status SetSamplingWeights(const SetSamplingWeightsRequest& request,
                                  const CallOptions& options = {}) const;

  // Always atomic, and so limited to one message of 1 GiB.
  absl::StatusOr<WriteResult> BatchUpsert(const std::vector<UpsertRequest>& requests,
                                          const CallOptions& options = {}) const;

  absl::Status Scan(const ScanRequest& request, const CallOptions& options = {}) const;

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
