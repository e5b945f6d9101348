#include "server/tables/catalog.h"

#include <algorithm>
#include <numeric>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<TableHandle> TableNames::Find(absl::string_view name) const {
  if (const auto found = tables.find(name); found != tables.end()) return found->second;
  RETURN_IF_ERROR(available);
  return NoSuchTable(name);
}

std::shared_ptr<const TableNames> Catalog::Names() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return names_;
}

absl::Status Catalog::CheckLive(const Table& table) const {
  const absl::StatusOr<TableHandle> found = Find(table.definition().name());
  if (absl::IsNotFound(found.status()) && table.definition().has_share()) {
    // Its successor would have another generation in its name.
    return table.About(absl::AbortedError("it was dropped or replaced while this write waited"));
  }
  RETURN_IF_ERROR(found.status());
  if (found->get() == &table) return absl::OkStatus();
  return table.About(absl::AbortedError("it was replaced while this write waited"));
}

std::vector<TableHandle> Catalog::List() const {
  const std::shared_ptr<const TableNames> names = Names();
  std::vector<TableHandle> tables;
  tables.reserve(names->tables.size());
  for (const auto& [name, table] : names->tables) tables.push_back(table);
  std::ranges::sort(tables, [](const TableHandle& a, const TableHandle& b) {
    return a->definition().name() < b->definition().name();
  });
  return tables;
}

std::vector<int64_t> Catalog::Load() const {
  const std::shared_ptr<const TableNames> names = Names();
  std::vector<int64_t> load(shards_.size());
  for (const auto& [name, table] : names->tables) table->AddBytesTo(load);
  return load;
}

int64_t Catalog::Bytes() const {
  const std::vector<int64_t> load = Load();
  return std::reduce(load.begin(), load.end());
}

v1::TableInfo Catalog::Describe(const Table& table) const {
  const absl::ReaderMutexLock lock(&contents_);
  return table.Describe(shards_);
}

void Catalog::Fail(const absl::Status& cause) const {
  absl::call_once(first_failure_, [&] {
    failure_ = absl::UnavailableError(cause.message());
    failed_ = true;
  });
}

absl::Status Catalog::PromoteHotRows(const Lanes& lanes) const {
  const std::shared_ptr<const TableNames> names = Names();
  for (const auto& [name, table] : names->tables) {
    for (const Table::Slice& slice : table->slices()) {
      RETURN_IF_ERROR(slice.rows->Promote(lanes[slice.device], contents_).status());
    }
  }
  return absl::OkStatus();
}

void Catalog::Add(TableHandle table) {
  TableNames names = *Names();
  const std::string& name = table->definition().name();
  names.tables[name] = std::move(table);
  Publish(std::move(names));
}

void Catalog::Remove(const Table& table) {
  TableNames names = *Names();
  names.tables.erase(table.definition().name());
  Publish(std::move(names));
}

void Catalog::Replace(std::span<const TableHandle> tables) {
  TableNames names;
  for (const TableHandle& table : tables) names.tables[table->definition().name()] = table;
  Publish(std::move(names));
}

void Catalog::Suspend(absl::string_view reason) {
  Publish({.available = absl::UnavailableError(reason)});
}

// The old tables are freed after the lock is.
void Catalog::Publish(TableNames names) {
  auto published = std::make_shared<const TableNames>(std::move(names));
  const absl::MutexLock lock(&mutex_);
  names_.swap(published);
}

}  // namespace embedserve::server
