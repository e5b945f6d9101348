#include "server/cluster/table_calls.h"

#include <optional>
#include <vector>

#include "proto/placement.h"
#include "proto/status.h"
#include "server/cluster/shares.h"
#include "server/tables/definition.h"
#include "server/tables/quantize.h"

namespace embedserve::server {
namespace {

// The one table of this name, or all. It looks again if they change meanwhile.
absl::StatusOr<std::vector<peer::Outcome::Share>> Describe(Node& node,
                                                           const std::optional<std::string>& name,
                                                           Deadline& deadline) {
  for (ViewHandle view = node.Latest();;) {
    std::vector<v1::PlacedTable> tables;
    if (name) {
      ASSIGN_OR_RETURN(const Stored<v1::PlacedTable>* table, view->Find(*name));
      tables.push_back(table->value);
    } else {
      for (const auto& [each, table] : view->tables) tables.push_back(table.value);
    }
    auto described = DescribeShares(node, tables, view->config->epoch(), deadline);
    const bool changed =
        absl::IsNotFound(described.status()) || absl::IsAborted(described.status());
    if (!changed || view == node.Latest()) return described;
    view = node.registry().view();
  }
}

absl::Status Create(Node& node, const v1::Table& definition, Deadline& deadline) {
  const ViewHandle view = node.Latest();
  if (const v1::PlacedTable* existing = TableIn(*view, definition.name())) {
    return CheckSameDefinition(existing->definition(), definition);
  }
  ASSIGN_OR_RETURN(const Reservation reservation, ReserveTable(node, definition.name(), deadline));
  if (const v1::PlacedTable* existing = TableIn(reservation.view(), definition.name())) {
    return CheckSameDefinition(existing->definition(), definition);
  }
  ASSIGN_OR_RETURN(const v1::PlacedTable table,
                   CreateShares(node, reservation, definition, deadline));
  return Publish(node, reservation, table, nullptr, deadline);
}

}  // namespace

absl::StatusOr<v1::CreateTableResponse> CreateInCluster(Node& node,
                                                        const v1::CreateTableRequest& request,
                                                        Deadline& deadline) {
  RETURN_IF_ERROR(CheckWhole(request.table()));
  ASSIGN_OR_RETURN(const v1::Table definition, CompleteDefinition(request.table()));
  absl::StatusOr<std::vector<peer::Outcome::Share>> described;
  int tries = 0;
  do {  // Somebody may drop it at once.
    RETURN_IF_ERROR(Create(node, definition, deadline));
    described = Describe(node, definition.name(), deadline);
  } while (absl::IsNotFound(described.status()) && ++tries < 100);
  RETURN_IF_ERROR(described.status());
  v1::CreateTableResponse response;
  *response.mutable_table() = described->front().info();
  return response;
}

absl::StatusOr<v1::DropTableResponse> DropInCluster(Node& node, const v1::DropTableRequest& request,
                                                    Deadline& deadline) {
  const Keys& keys = node.registry().keys();
  std::optional<v1::PlacedTable> dropped;
  uint64_t epoch = 0;
  RETURN_IF_ERROR(Transact(node, deadline, [&](const View& view) -> Draft {
    ASSIGN_OR_RETURN(const bool done, WasDone(node, IdOf(request)));
    if (done || (dropped && view.IsGarbage(dropped->generation()))) return std::nullopt;
    ASSIGN_OR_RETURN(const Stored<v1::PlacedTable>* table, view.Find(request.table()));
    dropped = table->value;
    epoch = view.config->epoch();
    const std::string key = keys.table(epoch, request.table());
    Transaction drop;
    RETURN_IF_ERROR(MarkDone(node, IdOf(request), drop));
    return drop.If(key, table->revision).Erase(key);
  }));
  if (dropped) RETURN_IF_ERROR(DropShares(node, *dropped, epoch, deadline));
  return v1::DropTableResponse();
}

absl::StatusOr<v1::QuantizeTableResponse> QuantizeInCluster(Node& node,
                                                            const v1::QuantizeTableRequest& request,
                                                            Deadline& deadline) {
  RETURN_IF_ERROR(QuantizeTable::Check(request));
  RETURN_IF_ERROR(CheckName("table", request.into()));
  ASSIGN_OR_RETURN(const Reservation reservation, ReserveTable(node, request.into(), deadline));
  ASSIGN_OR_RETURN(const bool done, WasDone(node, IdOf(request)));
  if (done) return v1::QuantizeTableResponse();
  const View& view = reservation.view();
  ASSIGN_OR_RETURN(const Stored<v1::PlacedTable>* source, view.Find(request.table()));
  const v1::PlacedTable* replaced = TableIn(view, request.into());
  v1::PlacedTable copy = source->value;
  copy.set_generation(reservation.generation());
  ASSIGN_OR_RETURN(*copy.mutable_definition(),
                   QuantizeTable::Define(request, copy.definition(),
                                         replaced == nullptr ? nullptr : &replaced->definition()));
  std::vector<Command> commands;
  for (const int cell : copy.cells()) {
    v1::QuantizeTableRequest& order = *commands.emplace_back(cell).order.mutable_quantize();
    order.set_table(ShareName(source->value));
    order.set_into(ShareName(copy));
    order.set_dtype(request.dtype());
    *order.mutable_write_id() = FreshWriteId(view.config->epoch());
  }
  RETURN_IF_ERROR(node.Run(commands, view.config->epoch(), deadline));
  RETURN_IF_ERROR(Publish(node, reservation, copy, IdOf(request), deadline));
  return v1::QuantizeTableResponse();
}

absl::StatusOr<v1::GetTableResponse> GetInCluster(Node& node, const v1::GetTableRequest& request,
                                                  Deadline& deadline) {
  ASSIGN_OR_RETURN(const auto described, Describe(node, request.table(), deadline));
  v1::GetTableResponse response;
  *response.mutable_table() = described.front().info();
  return response;
}

absl::StatusOr<v1::ListTablesResponse> ListInCluster(Node& node,
                                                     const v1::ListTablesRequest& /*request*/,
                                                     Deadline& deadline) {
  ASSIGN_OR_RETURN(const auto described, Describe(node, std::nullopt, deadline));
  v1::ListTablesResponse response;
  for (const peer::Outcome::Share& table : described) *response.add_tables() = table.info();
  return response;
}

}  // namespace embedserve::server
