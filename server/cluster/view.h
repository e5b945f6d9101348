// All that etcd says of a cluster, at one revision.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "etcd.pb.h"
#include "state.pb.h"

namespace embedserve::server {

using MemberId = uint64_t;

inline constexpr int kMaxCells = 1024;

template <class Range>
bool Has(const Range& members, MemberId member) {
  return std::find(members.begin(), members.end(), member) != members.end();
}

// Whether the member has every acknowledged write of the cell.
inline bool IsListed(const state::Cell& record, MemberId member) {
  return record.primary() == member || Has(record.backups(), member);
}

inline bool IsWanted(const state::Plan::Cell& plan, MemberId member) {
  return Has(plan.members(), member) || Has(plan.followers(), member);
}

// A value, and the revision of its last change, which is 0 if there is no such key.
template <class Message>
struct Stored {
  const Message* operator->() const { return &value; }

  Message value;
  int64_t revision = 0;
};

// The keys of one cluster.
class Keys {
 public:
  explicit Keys(const std::string& cluster) : root_("/embedserve/" + cluster + "/") {}

  // A view is made of these.
  std::string state() const { return root_ + "state/"; }
  std::string config() const { return state() + "config"; }
  std::string plan() const { return state() + "plan"; }
  std::string member(MemberId member) const;
  std::string alive(MemberId member) const;
  std::string cell(int cell) const;
  std::string tables(uint64_t epoch) const;
  std::string table(uint64_t epoch, const std::string& name) const { return tables(epoch) + name; }
  std::string snapshot(const std::string& name) const { return state() + "snapshot/" + name; }
  std::string pending(const std::string& name) const { return state() + "pending/" + name; }

  std::string manifest(const std::string& snapshot) const { return root_ + "manifest/" + snapshot; }
  std::string reached(int cell) const;
  std::string done(const v1::WriteId& id) const;

 private:
  std::string root_;
};

struct View {
  static absl::StatusOr<View> Parse(const etcd::RangeResponse& state, const Keys& keys);

  bool IsAlive(MemberId member) const { return alive.contains(member); }
  // Whether it is alive, and not about to stop.
  bool IsStaying(MemberId member) const { return IsAlive(member) && !alive.at(member)->leaving(); }
  // The revision at which it last came, or began to leave; or 0.
  int64_t RevisionOf(MemberId member) const {
    return IsAlive(member) ? alive.at(member).revision : 0;
  }
  // Whether the process that is its primary still has its lease.
  bool IsServed(int cell) const;
  // Empty if there is no such member.
  std::string AddressOf(MemberId member) const;
  absl::StatusOr<const Stored<v1::PlacedTable>*> Find(const std::string& table) const;
  // Whether the table or the snapshot of this generation is gone for good, or never came to be.
  bool IsGarbage(int64_t generation) const {
    return generation <= revision && !generations.contains(generation);
  }
  // For the clients of a pool of followers, or of the other servers if `pool` is empty.
  v1::ClusterMap MapFor(const std::string& pool) const;

  int64_t revision = 0;
  uint64_t digest = 0;  // Equal for views that differ only in `revision`.
  Stored<state::Config> config;
  Stored<state::Plan> plan;  // It has every cell, like the next.
  std::vector<Stored<state::Cell>> cells;
  std::map<MemberId, Stored<state::Member>> members;
  std::map<MemberId, Stored<state::Alive>> alive;
  std::map<std::string, Stored<v1::PlacedTable>> tables;
  std::map<std::string, Stored<state::Snapshot>> snapshots;
  absl::flat_hash_set<int64_t> generations;  // In use, or reserved.
};

using ViewHandle = std::shared_ptr<const View>;

}  // namespace embedserve::server
