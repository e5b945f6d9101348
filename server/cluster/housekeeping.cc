#include "server/cluster/housekeeping.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "proto/placement.h"
#include "proto/random_id.h"
#include "server/tables/lifecycle.h"

namespace embedserve::server {
namespace {

// A cell in which no table has a share needs no file, and after being abandoned may have none.
absl::Status Empty(Store& store, uint64_t epoch) {
  format::Root origin;
  origin.mutable_ledger()->set_epoch(epoch);
  *origin.mutable_mark() = Mark{store.writer().End().position + 1, RandomId()}.Saved();
  return store.Become(std::nullopt, origin);
}

void Restore(Cell& cell, const View& view) {
  const state::Config& config = view.config.value;
  const bool unused = std::ranges::none_of(
      view.tables, [&](const auto& entry) { return HasShareIn(entry.second.value, cell.index()); });
  const absl::MutexLock lock(&cell.replica().changing());
  if (cell.primary() == nullptr || cell.engine().store().epoch() >= config.epoch()) return;
  const absl::Status status = cell.engine().RunWithStore([&](Store& store) {
    if (unused) return Empty(store, config.epoch());
    return store.RestoreAt(absl::StrCat(config.restoring()), config.epoch());
  });
  if (!status.ok()) {
    spdlog::error("cell {}: cannot restore: {}", cell.index(), std::string(status.message()));
  }
  cell.set_restore_failure(status);
}

// What is refused now is tried again next time, here and below.
void DropOrphans(Cell& cell, const View& view) {
  Engine& engine = cell.engine();
  for (const TableHandle& table : engine.catalog().List()) {
    if (!view.IsGarbage(GenerationOfShare(table->definition().name()))) continue;
    v1::DropTableRequest request;
    request.set_table(table->definition().name());
    *request.mutable_write_id() = FreshWriteId(view.config->epoch());
    if (const auto drop = DropTable::Prepare(request, engine.catalog()); drop.ok()) {
      engine.Run(**drop).IgnoreError();
    }
  }
}

void DeleteOrphans(Cell& cell, const View& view) {
  const auto listed = cell.engine().store().ListSnapshots();
  if (!listed.ok()) return;
  for (const v1::Snapshot& snapshot : listed->snapshots()) {
    int64_t generation = 0;
    if (!absl::SimpleAtoi(snapshot.name(), &generation) || !view.IsGarbage(generation)) continue;
    v1::DeleteSnapshotRequest request;
    request.set_name(snapshot.name());
    cell.engine()
        .RunWithStore([&](Store& store) { return store.DeleteSnapshot(request).status(); })
        .IgnoreError();
  }
}

}  // namespace

void Housekeeping::Step(const ViewHandle& view, const CellHandle& cell) {
  cell->ranks().Expire(absl::Now());
  const std::pair state(view->revision, cell->primary() != nullptr);
  if (!busy_.expired() || (state == seen_ && Uptime() < due_)) return;
  seen_ = state;
  due_ = Uptime() + absl::Seconds(5);
  const auto busy = std::make_shared<int>();
  busy_ = busy;
  cell->engine().InBackground([view, cell, busy] {
    cell->hold().Expire();
    if (cell->engine().store().epoch() < view->config->epoch()) Restore(*cell, *view);
    if (cell->primary() != nullptr) DropOrphans(*cell, *view);
    DeleteOrphans(*cell, *view);
  });
}

}  // namespace embedserve::server
