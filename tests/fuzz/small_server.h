#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "inputs.pb.h"
#include "server/batching/staging.h"
#include "server/tables/read.h"
#include "tests/server/stored_tables.h"

namespace embedserve::fuzz {

// Make the tables "a", "b" (indexed), "h" (hashed) and "q" (quantised), and write to them.
const RequestsInput& FirstRequests();
// Each of these is valid after those. Together they have every kind of request.
const std::vector<RequestsInput>& ValidRequests();

// A server with no threads and no transport, on a disk in memory. What it does for a request is
// what server/rpc does.
class SmallServer {
 public:
  static absl::StatusOr<std::unique_ptr<SmallServer>> Open(server::MemoryFileSystem& files);

  absl::Status Serve(const Request& request);
  // Stops at the first refusal.
  absl::Status Serve(const RequestsInput& requests);

  // Every bit of every table.
  std::string State() const { return tables_->State(); }
  // Whether going through all of its rows takes too long for a fuzzer.
  bool IsLarge() const;
  // False after a restore that failed for want of memory.
  bool HasTables() const { return tables_->catalog().available().ok(); }

  // Ends the server as a kill would, and checks that a new one, on other shards, has its tables.
  static void CheckRecovery(std::unique_ptr<SmallServer> server, server::MemoryFileSystem& files);

 private:
  explicit SmallServer(std::unique_ptr<server::StoredTables> tables) : tables_(std::move(tables)) {}

  absl::Status Dispatch(const Request& request);
  template <class Work, class Message>
  absl::Status Run(const Message& request);
  absl::Status Run(server::Read& read);
  absl::Status Run(server::Mutation& mutation);
  absl::Status Scan(const v1::ScanRequest& request);
  absl::Status Push(const v1::PushRequest& request);
  absl::Status Vote(const server::Staging::Vote& vote, std::optional<double> norm_type = {});
  absl::Status Import(const v1::ImportTableRequest& request);

  std::unique_ptr<server::StoredTables> tables_;
  server::Staging staging_{int64_t{1} << 30, kernels::Budget::Unlimited()};
  std::unique_ptr<server::Import> import_;
};

}  // namespace embedserve::fuzz
