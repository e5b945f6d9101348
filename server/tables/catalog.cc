#include "server/tables/catalog.h"

#include <algorithm>
#include <numeric>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<TableHandle> Catalog::Find(absl::string_view name) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = tables_.find(name);
  if (found != tables_.end()) return found->second;
  if (!suspended_.empty()) return absl::UnavailableError(suspended_);
  return absl::NotFoundError(absl::StrCat("table ", Quoted(name), " does not exist"));
}

absl::Status Catalog::CheckLive(const Table& table) const {
  ASSIGN_OR_RETURN(const TableHandle found, Find(table.definition().name()));
  if (found.get() == &table) return absl::OkStatus();
  return table.About(absl::AbortedError("it was replaced while this write waited"));
}

std::vector<TableHandle> Catalog::List() const {
  std::vector<TableHandle> tables;
  {
    const absl::ReaderMutexLock lock(&mutex_);
    for (const auto& [name, table] : tables_) tables.push_back(table);
  }
  std::ranges::sort(tables, [](const TableHandle& a, const TableHandle& b) {
    return a->definition().name() < b->definition().name();
  });
  return tables;
}

std::vector<int64_t> Catalog::Load() const {
  std::vector<int64_t> load(shards_.size());
  const absl::ReaderMutexLock lock(&mutex_);
  for (const auto& [name, table] : tables_) table->AddBytesTo(load);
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

void Catalog::Add(TableHandle table) {
  const absl::MutexLock lock(&mutex_);
  const std::string& name = table->definition().name();
  tables_[name] = std::move(table);
}

void Catalog::Remove(const Table& table) {
  const absl::MutexLock lock(&mutex_);
  tables_.erase(table.definition().name());
}

void Catalog::Replace(std::span<const TableHandle> tables) {
  Tables named;
  for (const TableHandle& table : tables) named[table->definition().name()] = table;
  Swap(std::move(named), "");
}

void Catalog::Suspend(std::string reason) { Swap({}, std::move(reason)); }

// The old tables are freed after the lock is.
void Catalog::Swap(Tables tables, std::string suspended) {
  const absl::MutexLock lock(&mutex_);
  tables_.swap(tables);
  suspended_ = std::move(suspended);
}

}  // namespace embedserve::server
