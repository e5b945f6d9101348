// The shares of a cluster's tables: where they go, and making, publishing and describing them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cluster/changes.h"

namespace embedserve::server {

// The table of this name in the view, or null.
const v1::PlacedTable* TableIn(const View& view, const std::string& name);

// Takes the right to make the table of this name.
absl::StatusOr<Reservation> ReserveTable(Node& node, const std::string& name, Deadline& deadline);

// Makes the shares of a completed definition, in the cells of the table that it is to replace or
// else in the emptiest.
absl::StatusOr<v1::PlacedTable> CreateShares(Node& node, const Reservation& reservation,
                                             const v1::Table& definition, Deadline& deadline);

// Lists the table in place of the one that had its name when it was reserved, and drops that.
// `id` is as for MarkDone.
absl::Status Publish(Node& node, const Reservation& reservation, const v1::PlacedTable& table,
                     const v1::WriteId* id, Deadline& deadline);

// Once it returns, a client with an old map can no longer reach the table.
absl::Status DropShares(Node& node, const v1::PlacedTable& table, uint64_t epoch,
                        Deadline& deadline);

// For each table, its shares' descriptions put together.
absl::StatusOr<std::vector<peer::Outcome::Share>> DescribeShares(
    Node& node, std::span<const v1::PlacedTable> tables, uint64_t epoch, Deadline& deadline);

}  // namespace embedserve::server
