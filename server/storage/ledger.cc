#include "server/storage/ledger.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/status.h"

namespace embedserve::server {

absl::Status CheckEpoch(const v1::WriteId& id, uint64_t epoch) {
  if (!id.has_epoch() || id.epoch() == epoch) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("the tables have been restored from a snapshot: this write is from epoch ",
                   id.epoch(), " and the server is at ", epoch, ", so it was refused"));
}

absl::StatusOr<std::optional<int64_t>> Ledger::Recall(const v1::WriteId& id) const {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(CheckEpoch(id, held_.epoch));
  if (const auto found = held_.writes.find(Key{id.client(), id.sequence()});
      found != held_.writes.end()) {
    return found->second;
  }
  const auto floor = held_.floors.find(id.client());
  if (floor != held_.floors.end() ? id.sequence() <= floor->second
                                  : held_.forgot_clients && !id.first_attempt()) {
    return absl::OutOfRangeError(absl::StrCat(
        "write ", id.sequence(), " of this client is too old to tell whether it was applied; ",
        "it was not applied now"));
  }
  return std::nullopt;
}

void Ledger::Note(const v1::WriteId& id, int64_t saturated) {
  const absl::MutexLock lock(&mutex_);
  Add({id.client(), id.sequence()}, saturated);
}

void Ledger::Add(Key key, int64_t saturated) {
  if (!held_.writes.insert_or_assign(key, saturated).second) return;
  held_.write_order.push_back(key);
  if (held_.write_order.size() <= max_writes_) return;
  RaiseFloor(held_.write_order.front());
  held_.writes.erase(held_.write_order.front());
  held_.write_order.pop_front();
}

void Ledger::RaiseFloor(Key key) {
  const auto [floor, is_new] = held_.floors.insert(key);
  floor->second = std::max(floor->second, key.second);
  if (!is_new) return;
  held_.floor_order.push_back(key.first);
  if (held_.floor_order.size() <= max_floors_) return;
  held_.forgot_clients = true;
  held_.floors.erase(held_.floor_order.front());
  held_.floor_order.pop_front();
}

uint64_t Ledger::epoch() const {
  const absl::MutexLock lock(&mutex_);
  return held_.epoch;
}

void Ledger::set_epoch(uint64_t epoch) {
  const absl::MutexLock lock(&mutex_);
  held_.epoch = epoch;
}

format::Ledger Ledger::Save() const {
  const absl::MutexLock lock(&mutex_);
  format::Ledger saved;
  for (const Key& key : held_.write_order) {
    saved.add_clients(key.first);
    saved.add_sequences(key.second);
    saved.add_saturated(held_.writes.at(key));
  }
  for (const uint64_t client : held_.floor_order) {
    saved.add_floor_clients(client);
    saved.add_floors(held_.floors.at(client));
  }
  saved.set_forgot_clients(held_.forgot_clients);
  saved.set_epoch(held_.epoch);
  return saved;
}

absl::Status Ledger::Load(const format::Ledger& saved) {
  if (saved.sequences_size() != saved.clients_size() ||
      saved.saturated_size() != saved.clients_size() ||
      saved.floors_size() != saved.floor_clients_size()) {
    return absl::DataLossError("the lists of its ledger differ in length");
  }
  const absl::MutexLock lock(&mutex_);
  held_ = {.forgot_clients = saved.forgot_clients(), .epoch = saved.epoch()};
  for (int i = 0; i < saved.floors_size(); ++i)
    RaiseFloor({saved.floor_clients(i), saved.floors(i)});
  for (int i = 0; i < saved.clients_size(); ++i) {
    Add({saved.clients(i), saved.sequences(i)}, saved.saturated(i));
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
