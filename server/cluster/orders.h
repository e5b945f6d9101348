#pragma once

#include "absl/status/statusor.h"
#include "peer.pb.h"
#include "server/cluster/cell.h"

namespace embedserve::server {

// Does what another server asks of a cell, and waits for it. Each order is safe to send again.
// A step whose pieces are not all staged here is DATA_LOSS.
absl::StatusOr<peer::Outcome> Obey(const peer::Order& order, Cell& cell);

// The write's `saturated` if the cell has applied it and its backups have it.
absl::StatusOr<std::optional<int64_t>> RecallConfirmed(Cell& cell, const v1::WriteId& id);

}  // namespace embedserve::server
