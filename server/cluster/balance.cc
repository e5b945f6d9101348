#include "server/cluster/balance.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"

namespace embedserve::server {
namespace {

using Load = std::map<uint64_t, int>;
using MayPass = absl::FunctionRef<bool(size_t cell, uint64_t from, uint64_t to)>;
using Pass = absl::FunctionRef<void(size_t cell, uint64_t from, uint64_t to)>;

bool Holds(const std::vector<uint64_t>& cell, uint64_t member) {
  return std::ranges::find(cell, member) != cell.end();
}

// Finds the shortest chain of passes that takes one unit from a member to one with at least two
// fewer, and makes them. Returns whether there was one.
bool Relieve(Load& load, size_t cells, MayPass may_pass, Pass pass) {
  std::vector<std::pair<uint64_t, int>> busiest(load.begin(), load.end());
  std::ranges::stable_sort(busiest, std::greater(), &std::pair<uint64_t, int>::second);
  for (const auto& [start, most] : busiest) {
    if (most < busiest.back().second + 2) break;
    std::map<uint64_t, std::pair<size_t, uint64_t>> reached = {{start, {}}};  // By cell, from whom.
    for (std::deque<uint64_t> queue = {start}; !queue.empty(); queue.pop_front()) {
      for (auto to = busiest.rbegin(); to != busiest.rend(); ++to) {
        if (reached.contains(to->first)) continue;
        size_t cell = 0;
        while (cell < cells && !may_pass(cell, queue.front(), to->first)) ++cell;
        if (cell == cells) continue;
        reached[to->first] = {cell, queue.front()};
        queue.push_back(to->first);
        if (to->second + 2 > most) continue;
        for (uint64_t at = to->first; at != start; at = reached[at].second) {
          pass(reached[at].first, reached[at].second, at);
        }
        --load[start];
        ++load[to->first];
        return true;
      }
    }
  }
  return false;
}

void BalanceCopies(Assignment& cells, const std::set<uint64_t>& members, size_t copies) {
  const Assignment before = cells;
  Load load;
  for (const uint64_t member : members) load[member] = 0;
  for (std::vector<uint64_t>& cell : cells) {
    std::erase_if(cell, [&](uint64_t member) { return !members.contains(member); });
    cell.resize(std::min(cell.size(), copies));
    for (const uint64_t member : cell) ++load[member];
  }
  for (std::vector<uint64_t>& cell : cells) {
    while (cell.size() < copies) {
      const auto least = std::ranges::min_element(load, {}, [&](const auto& entry) {
        return std::pair(Holds(cell, entry.first), entry.second);
      });
      cell.push_back(least->first);
      ++least->second;
    }
  }
  const auto any = [&](size_t cell, uint64_t from, uint64_t to) {
    return Holds(cells[cell], from) && !Holds(cells[cell], to);
  };
  const auto not_made_yet = [&](size_t cell, uint64_t from, uint64_t to) {
    return any(cell, from, to) && !Holds(before[cell], from);
  };
  const auto move = [&](size_t cell, uint64_t from, uint64_t to) {
    std::ranges::replace(cells[cell], from, to);
  };
  while (Relieve(load, cells.size(), not_made_yet, move) ||
         Relieve(load, cells.size(), any, move)) {
  }
}

void BalancePrimaries(Assignment& cells, const std::set<uint64_t>& members) {
  Load load;
  for (const uint64_t member : members) load[member] = 0;
  for (const std::vector<uint64_t>& cell : cells) ++load[cell.front()];
  const auto may_lead = [&](size_t cell, uint64_t from, uint64_t to) {
    return cells[cell].front() == from && Holds(cells[cell], to);
  };
  const auto hand_over = [&](size_t cell, uint64_t /*from*/, uint64_t to) {
    std::iter_swap(cells[cell].begin(), std::ranges::find(cells[cell], to));
  };
  while (Relieve(load, cells.size(), may_lead, hand_over)) {
  }
}

}  // namespace

Assignment Balance(Assignment cells, const std::set<uint64_t>& members, int replicas) {
  BalanceCopies(cells, members, std::min<size_t>(replicas, members.size()));
  if (!members.empty()) BalancePrimaries(cells, members);
  return cells;
}

}  // namespace embedserve::server
