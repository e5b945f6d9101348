#include "server/tables/catalog.h"

#include <algorithm>

#include "proto/status.h"

namespace embedserve::server {

absl::StatusOr<TableHandle> Catalog::Find(absl::string_view name) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = tables_.find(name);
  if (found != tables_.end()) return found->second;
  return absl::NotFoundError(absl::StrCat("table ", Quoted(name), " does not exist"));
}

absl::Status Catalog::CheckLive(const Table& table) const {
  ASSIGN_OR_RETURN(const TableHandle found, Find(table.definition().name()));
  if (found.get() == &table) return absl::OkStatus();
  return table.About(absl::NotFoundError("it was replaced while this write waited"));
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
  for (const auto& [name, table] : tables_) {
    for (uint32_t slice = 0; slice < table->slices().size(); ++slice) {
      load[table->slices()[slice].shard] += table->Bytes(slice);
    }
  }
  return load;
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

}  // namespace embedserve::server
