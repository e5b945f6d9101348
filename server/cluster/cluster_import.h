#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "server/cluster/changes.h"

namespace embedserve::server {

// As Import, for a cluster: it fills shares that nobody else can see yet.
class ClusterImport {
 public:
  explicit ClusterImport(Node& node) : node_(node) {}

  // Takes the stream's next message. The last one has a response.
  absl::StatusOr<std::optional<v1::ImportTableResponse>> Add(v1::ImportTableRequest& request,
                                                             Deadline& deadline);

 private:
  absl::Status Begin(const v1::ImportTableRequest& request, Deadline& deadline);
  absl::Status CheckPlace(Deadline& deadline);
  absl::Status Fill(v1::ImportTableRequest& request, Deadline& deadline);
  absl::StatusOr<v1::ImportTableResponse> Commit(Deadline& deadline);
  uint64_t epoch() const { return reservation_->view().config->epoch(); }

  Node& node_;
  std::optional<Reservation> reservation_;
  v1::PlacedTable table_;
  bool replace_ = false;
  int64_t filled_ = 0;
};

}  // namespace embedserve::server
