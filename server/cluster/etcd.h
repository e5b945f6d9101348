// A client of etcd, with just what the cluster needs.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/transport.h"
#include "etcd.pb.h"
#include "server/batching/chores.h"

namespace embedserve::server {

// Within the 128 changes that etcd takes in one transaction.
inline constexpr int kChangesAtOnce = 100;

// Changes that are made together, if all the conditions hold.
class Transaction {
 public:
  // `revision` is that of the key's last change, or 0 for a key that does not exist.
  Transaction& If(const std::string& key, int64_t revision);
  Transaction& Put(const std::string& key, const google::protobuf::MessageLite& value,
                   int64_t lease = 0);
  Transaction& Erase(const std::string& key);
  // `folder` ends with a slash.
  Transaction& EraseAll(const std::string& folder);

  const etcd::Txn& message() const { return message_; }

 private:
  etcd::Txn message_;
};

// Thread-safe. A call tries each endpoint once, starting with the last that answered.
class Etcd {
 public:
  Etcd(const std::vector<std::string>& endpoints, const ClientOptions& options);

  // A key, or all those in a folder if it ends with a slash.
  absl::StatusOr<etcd::RangeResponse> Read(const std::string& key);
  // The new revision, or nothing if a condition does not hold. It may have been sent twice, and so
  // have been applied even then.
  absl::StatusOr<std::optional<int64_t>> Commit(const Transaction& transaction);
  // Returns when the folder may have changed since `revision`, or `stop` says so.
  void AwaitChange(const std::string& folder, int64_t revision, const std::function<bool()>& stop);

  absl::StatusOr<int64_t> Grant(absl::Duration ttl);
  // Whether the lease still runs.
  absl::StatusOr<bool> Renew(int64_t lease);
  absl::Status Revoke(int64_t lease);

  // Whether the latest call was answered.
  bool reachable() const { return reachable_; }

 private:
  absl::Status Call(absl::string_view path, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, absl::Duration timeout);

  std::deque<Transport> endpoints_;
  std::atomic<size_t> current_ = 0;
  std::atomic<bool> reachable_ = true;
};

// A lease that is renewed while this lives, and then revoked.
class Lease {
 public:
  static absl::StatusOr<std::unique_ptr<Lease>> Take(Etcd& etcd);
  ~Lease();

  int64_t id() const { return id_; }
  bool ended() const { return ended_; }

 private:
  Lease(Etcd& etcd, int64_t id);

  Etcd& etcd_;
  const int64_t id_;
  std::atomic<bool> ended_ = false;
  std::optional<Chores> renewal_;
};

}  // namespace embedserve::server
