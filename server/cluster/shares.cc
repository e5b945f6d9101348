#include "server/cluster/shares.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve::server {
namespace {

// So that a snapshot's list of them is one value in etcd.
constexpr size_t kMaxClusterTables = 4096;
constexpr size_t kMaxListBytes = 1400 << 10;

int64_t ShareBytes(const v1::PlacedTable& table) {
  constexpr int64_t kSomeKeys = 1 << 16;  // A guess for a table that may have any number.
  const v1::Table& whole = table.definition();
  const int64_t keys = whole.has_max_rows() ? whole.max_rows() : kSomeKeys * whole.partitions();
  return Footprint(whole, keys / whole.partitions(), false) / table.cells_size();
}

// On as many servers as can be, and there in the cells with the fewest bytes.
std::vector<int> ChooseCells(const View& view, const v1::Table& definition) {
  const auto server_of = [&](int cell) {
    const auto& members = view.plan->cells(cell).members();
    return members.empty() ? 0 : members[0];
  };
  std::vector<int64_t> cell_bytes(view.cells.size());
  std::map<MemberId, int64_t> server_bytes;
  for (const auto& [name, table] : view.tables) {
    for (const int64_t bytes = ShareBytes(table.value); const int cell : table->cells()) {
      cell_bytes[cell] += bytes;
      server_bytes[server_of(cell)] += bytes;
    }
  }
  std::vector<int> cells(view.cells.size());
  std::iota(cells.begin(), cells.end(), 0);
  const auto count = std::min<int64_t>({definition.partitions(), std::ssize(cells),
                                        definition.has_rows() ? definition.rows() : kMaxCells});
  std::map<MemberId, int> shares;
  for (auto next = cells.begin(); next != cells.begin() + count; ++next) {
    std::iter_swap(next, std::ranges::min_element(next, cells.end(), {}, [&](int cell) {
                     const MemberId server = server_of(cell);
                     return std::tuple(shares[server], cell_bytes[cell], server_bytes[server],
                                       cell);
                   }));
    ++shares[server_of(*next)];
  }
  cells.resize(count);
  return cells;
}

void Join(const peer::Outcome::Share& share, int cell, const std::string& server,
          peer::Outcome::Share& whole) {
  const v1::TableInfo& part = share.info();
  v1::TableInfo& info = *whole.mutable_info();
  for (const v1::TableInfo::Shard& shard : part.shards()) {
    v1::TableInfo::Shard& added = *info.add_shards() = shard;
    added.set_server(server);
    added.set_cell(cell);
  }
  info.set_step(std::max(info.step(), part.step()));
  info.set_saturated(info.saturated() + part.saturated());
  info.set_has_sampling_weights(info.has_sampling_weights() || part.has_sampling_weights());
  info.set_index_bytes(info.index_bytes() + part.index_bytes());
  info.set_evicted(info.evicted() + part.evicted());
  whole.set_written(whole.written() || share.written());
}

}  // namespace

const v1::PlacedTable* TableIn(const View& view, const std::string& name) {
  const auto found = view.tables.find(name);
  return found == view.tables.end() ? nullptr : &found->second.value;
}

absl::StatusOr<Reservation> ReserveTable(Node& node, const std::string& name, Deadline& deadline) {
  ASSIGN_OR_RETURN(Reservation reservation, Reservation::Take(node, "table/" + name, deadline));
  const View& view = reservation.view();
  size_t bytes = 0;
  for (const auto& [each, table] : view.tables) bytes += table->ByteSizeLong();
  const bool has_room = view.tables.size() < kMaxClusterTables && bytes < kMaxListBytes;
  if (has_room || view.tables.contains(name)) return reservation;
  return Exhausted("table ", Quoted(name), ": the cluster is at its limit of ", view.tables.size(),
                   " tables");
}

absl::StatusOr<v1::PlacedTable> CreateShares(Node& node, const Reservation& reservation,
                                             const v1::Table& definition, Deadline& deadline) {
  const View& view = reservation.view();
  v1::PlacedTable table;
  if (const v1::PlacedTable* replaced = TableIn(view, definition.name())) {
    table = *replaced;
  } else {
    for (const int cell : ChooseCells(view, definition)) table.add_cells(cell);
  }
  *table.mutable_definition() = definition;
  table.set_generation(reservation.generation());
  std::vector<Command> commands;
  for (int index = 0; index < table.cells_size(); ++index) {
    *commands.emplace_back(table.cells(index)).order.mutable_create()->mutable_table() =
        ShareDefinition(table, index);
  }
  RETURN_IF_ERROR(node.Run(commands, view.config->epoch(), deadline));
  return table;
}

absl::Status Publish(Node& node, const Reservation& reservation, const v1::PlacedTable& table,
                     const v1::WriteId* id, Deadline& deadline) {
  const std::string& name = table.definition().name();
  const Keys& keys = node.registry().keys();
  const uint64_t epoch = reservation.view().config->epoch();
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    const v1::PlacedTable* listed = TableIn(view, name);
    if (listed != nullptr && listed->generation() == table.generation()) return std::nullopt;
    ASSIGN_OR_RETURN(Transaction publish, reservation.Begin(view, keys));
    RETURN_IF_ERROR(MarkDone(node, id, publish));
    return reservation.End(publish).Put(keys.table(epoch, name), table);
  }));
  spdlog::info("table {} is now generation {}, in {} cells", name, table.generation(),
               table.cells_size());
  const v1::PlacedTable* replaced = TableIn(reservation.view(), name);
  return replaced == nullptr ? absl::OkStatus() : DropShares(node, *replaced, epoch, deadline);
}

absl::Status DropShares(Node& node, const v1::PlacedTable& table, uint64_t epoch,
                        Deadline& deadline) {
  std::vector<Command> commands;
  for (const int cell : table.cells()) {
    v1::DropTableRequest& drop = *commands.emplace_back(cell).order.mutable_drop();
    drop.set_table(ShareName(table));
    *drop.mutable_write_id() = FreshWriteId(epoch);
  }
  node.Run(commands, epoch, deadline).IgnoreError();
  for (const Command& command : commands) {
    if (!absl::IsNotFound(command.status)) RETURN_IF_ERROR(command.status);  // Cells drop it too.
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<peer::Outcome::Share>> DescribeShares(
    Node& node, std::span<const v1::PlacedTable> tables, uint64_t epoch, Deadline& deadline) {
  std::vector<Command> commands;
  std::map<int, size_t> command_of;
  for (const v1::PlacedTable& table : tables) {
    for (const int cell : table.cells()) {
      if (command_of.emplace(cell, commands.size()).second) commands.emplace_back(cell);
      commands[command_of[cell]].order.mutable_describe()->add_shares(ShareName(table));
    }
  }
  RETURN_IF_ERROR(node.Run(commands, epoch, deadline));
  const MapHandle map = node.registry().Current();
  std::map<int, int> taken;
  std::vector<peer::Outcome::Share> described;
  for (const v1::PlacedTable& table : tables) {
    peer::Outcome::Share& whole = described.emplace_back();
    *whole.mutable_info()->mutable_definition() = table.definition();
    for (const int cell : table.cells()) {
      const peer::Outcome& outcome = commands[command_of[cell]].outcome;
      if (taken[cell] == outcome.shares_size()) return absl::InternalError("a share is missing");
      Join(outcome.shares(taken[cell]++), cell, map->routes(cell), whole);
    }
  }
  return described;
}

}  // namespace embedserve::server
