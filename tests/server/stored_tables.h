#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/storage/store.h"
#include "tests/server/memory_file_system.h"

namespace embedserve::server {

// A catalog and its store on CPU shards, with writes that a number decides.
class StoredTables {
 public:
  static absl::StatusOr<std::unique_ptr<StoredTables>> Open(
      MemoryFileSystem& files, const std::string& devices = "cpu",
      Durability durability = Durability::kFsync);

  // Tables "a" (float16, Adam, three partitions) and "b" (float32, row-wise Adagrad).
  absl::Status Create(const std::string& table);
  absl::Status CreateLarge(int mebibytes);
  // Each of these has the write id `number`.
  absl::Status Push(int number, std::optional<int> like = {});  // To both tables.
  absl::Status Step(int number);                                // Of two ranks.
  absl::Status Upsert(int number);
  absl::Status Weigh(int number);
  // On a small hashed table, "h", that admits and evicts.
  absl::Status CreateHashed();
  absl::Status PushKeys(int number);
  absl::Status UpsertKeys(int number);
  absl::Status WeighKeys(int number);
  absl::Status EraseKeys(int number);
  absl::Status Quantize(int number);
  absl::Status Drop(const std::string& table, int number);

  absl::Status ImportB();
  absl::Status Snapshot(const std::string& name);
  absl::Status Restore(const std::string& name);

  // Every bit of every table, in an order that does not depend on the shards.
  std::string State() const;

  int64_t FreeBytes() const { return catalog_.shards().FreeBytes(); }
  const Catalog& catalog() const { return catalog_; }
  Store& store() { return *store_; }

 private:
  std::string Read(const Table& table, Plane plane, uint32_t slice, uint32_t slot) const;

  explicit StoredTables(Shards shards) : catalog_(std::move(shards)) {}

  template <class Work>
  absl::Status Run(const absl::StatusOr<std::unique_ptr<Work>>& work) {
    return work.ok() ? store_->writer().Run(**work) : work.status();
  }

  Catalog catalog_;
  std::unique_ptr<Store> store_;
};

}  // namespace embedserve::server
