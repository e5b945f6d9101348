// How a server changes the tables and the snapshots that etcd lists.
//
// What is new is first made in the cells under a generation that nobody else uses, and then
// published in one transaction. If the server dies before that, the cells remove it by themselves.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/cluster/node.h"

namespace embedserve::server {

// A new generation, and the sole right to make what is called `name`, for as long as this lives.
class Reservation {
 public:
  // It waits for any other server that has the right.
  static absl::StatusOr<Reservation> Take(Node& node, const std::string& name, Deadline& deadline);

  int64_t generation() const { return generation_; }
  // The cluster as it was when the right was won.
  const View& view() const { return *view_; }
  // The start of a transaction that needs the right, and the epoch of that time.
  absl::StatusOr<Transaction> Begin(const View& now, const Keys& keys) const;
  // Has it give the right up too, so that it cannot be made twice.
  Transaction& End(Transaction& transaction) const { return transaction.Erase(key_); }

 private:
  std::unique_ptr<Lease> lease_;
  std::string key_;
  int64_t generation_ = 0;
  ViewHandle view_;
};

// Gives the transaction to make, or nothing if the view shows that it has been made.
using Draft = absl::StatusOr<std::optional<Transaction>>;

// Commits what `draft` makes of the latest view, and tries again whenever that has changed.
absl::Status Transact(Node& node, Deadline& deadline, absl::FunctionRef<Draft(const View&)> draft);

// Fails if this server is a follower.
absl::Status CheckWritable(const Node& node);

// Whether etcd says that a write with this id has been made. ABORTED if it is of another epoch.
absl::StatusOr<bool> WasDone(Node& node, const v1::WriteId* id);
// Has it say so for a while, once the transaction has been made. `id` may be null in both.
absl::Status MarkDone(Node& node, const v1::WriteId* id, Transaction& transaction);

template <class Request>
const v1::WriteId* IdOf(const Request& request) {
  return request.has_write_id() ? &request.write_id() : nullptr;
}

}  // namespace embedserve::server
