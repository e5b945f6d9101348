#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/peers.h"
#include "server/storage/store.h"

namespace embedserve::server {

// The name of the snapshot through which a checkpoint reaches a copy.
inline constexpr const char* kTransitSnapshot = "transit";

// A primary's calls that fill one copy of its cell. Replica answers them.
// The two about snapshots are thread-safe, and the others are for one thread.
class Shipper {
 public:
  // `header` starts every request. A call ends when `give_up` says so.
  Shipper(Peers& peers, std::string address, peer::Request header, const Store& store,
          std::function<bool()> give_up);

  // Starts a session, and returns where the copy is.
  absl::StatusOr<Mark> Greet();

  // Records go in order, as soon as there are enough for a message and at Flush. Without an `owner`
  // the payload is copied.
  absl::Status Add(std::span<const std::byte> payload, int64_t unix_micros,
                   std::shared_ptr<const void> owner = nullptr);
  // When it returns the copy has them all, as durably as its server keeps writes.
  absl::Status Flush(bool even_if_empty = false);

  // Puts the copy at the start of the backlog.
  absl::Status Install(const Backlog& backlog);

  absl::StatusOr<std::vector<v1::Snapshot>> MissingSnapshots();
  absl::Status SendSnapshots();

 private:
  absl::StatusOr<peer::Response> Ask(int kind, WireMessage body, absl::Duration timeout);
  absl::Status Upload(const std::string& name, File& file);

  Peers& peers_;
  const std::string address_;
  const peer::Request header_;
  const Store& store_;
  const std::function<bool()> give_up_;
  std::atomic<uint64_t> session_ = 0;
  WireMessage parts_;

  absl::Mutex uploading_;
  std::map<uint64_t, std::string> snapshots_ ABSL_GUARDED_BY(uploading_);  // The copy's, by id.
  std::set<uint64_t> damaged_ ABSL_GUARDED_BY(uploading_);  // Our own, which are never sent.
};

}  // namespace embedserve::server
