#include "launch/roster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"

namespace shardwright {
namespace {

// Machines that asked for a number have it. The rest take one each in turn while they have room.
std::vector<int> count_ranks(const std::vector<Machine>& machines, int ranks) {
  std::vector<int> counts(machines.size());
  std::map<std::string, int> on_devices;
  int dealt = 0;
  const auto give = [&](size_t index, int count) {
    const Machine& machine = machines[index];
    if (on_devices[machine.devices] + count > machine.capacity.value_or(ranks + count))
      return false;
    on_devices[machine.devices] += count;
    counts[index] += count;
    dealt += count;
    return true;
  };
  for (size_t index = 0; index < machines.size(); ++index) {
    if (give(index, machines[index].local_ranks.value_or(0))) continue;
    throw InputError("{} has {} GPUs, too few for --local-ranks {}; lower it, or pass --share-gpus",
                     machines[index].name(), machines[index].gpus, *machines[index].local_ranks);
  }
  for (int before = -1; before < dealt && dealt < ranks;) {
    before = dealt;
    for (size_t index = 0; index < machines.size() && dealt < ranks; ++index) {
      if (!machines[index].local_ranks) give(index, 1);
    }
  }
  if (dealt == ranks) return counts;
  throw InputError(
      "the layout has {} ranks, but the machines take {} ({}); change the layout or "
      "--local-ranks{}",
      ranks, dealt, fmt::join(counts, " + "),
      machines.front().capacity && dealt < ranks ? ", or pass --share-gpus" : "");
}

// Racks, and hosts, keep the order of their first machines.
std::vector<int> order_by_rack(const std::vector<Machine>& machines) {
  std::map<std::string, int> first_of_rack;
  std::map<std::string, int> first_of_system;
  std::vector<int> order(machines.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int index : order) {
    first_of_rack.try_emplace(machines[index].rack, index);
    first_of_system.try_emplace(machines[index].system, index);
  }
  std::ranges::sort(order, {}, [&](int index) {
    return std::tuple(first_of_rack[machines[index].rack], first_of_system[machines[index].system],
                      index);
  });
  return order;
}

// For `rank` to take. A GPU on which a rank was lost may be at fault, so it is the last choice.
std::optional<int> free_device(const Roster& roster, const Machine& machine, int rank) {
  std::set<int> busy;
  std::set<int> suspect;
  for (int other = 0; other < std::ssize(roster.places); ++other) {
    if (roster.machine_of(other).devices != machine.devices) continue;
    const bool gone = other == rank || roster.machine_of(other).lost;
    (gone ? suspect : busy).insert(roster.places[other].device);
  }
  for (const Place& place : roster.retired) {
    if (roster.machines[place.machine].devices == machine.devices) suspect.insert(place.device);
  }
  for (int device = 0; device < machine.gpus; ++device) {
    if (!busy.contains(device) && !suspect.contains(device)) return device;
  }
  int device = 0;
  while (busy.contains(device)) ++device;
  return device < machine.capacity.value_or(device + 1) ? std::optional(device) : std::nullopt;
}

}  // namespace

std::string Machine::name() const {
  return node < 0 ? fmt::format("the standby {}", host) : fmt::format("node {} ({})", node, host);
}

std::optional<int> Roster::index_of(const std::string& id) const {
  const auto found = std::ranges::find(machines, id, &Machine::id);
  if (found == machines.end()) return std::nullopt;
  return static_cast<int>(found - machines.begin());
}

int Roster::coordinator() const {
  return static_cast<int>(std::ranges::find(machines, false, &Machine::lost) - machines.begin());
}

std::vector<int> Roster::ranks_on(int machine) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    if (places[rank].machine == machine) ranks.push_back(rank);
  }
  return ranks;
}

void Roster::place(int ranks) {
  const std::vector<int> counts = count_ranks(machines, ranks);
  std::map<std::string, int> on_devices;
  for (const int index : order_by_rack(machines)) {
    for (int count = 0; count < counts[index]; ++count) {
      places.push_back({index, on_devices[machines[index].devices]++});
    }
  }
  for (Machine& machine : machines) machine.neighbours = on_devices[machine.devices];
  for (int index = 0; index < std::ssize(machines); ++index) {
    if (counts[index] == 0) make_standby(index);
  }
}

void Roster::make_standby(int machine) {
  std::map<int, int> counts;
  int most = 0;
  for (const Place& place : places) {
    most = std::max(most, ++counts[place.machine]);
    int& neighbours = machines[machine].neighbours;
    neighbours = std::max(neighbours, machines[place.machine].neighbours);
  }
  machines[machine].spares += most;
}

bool Roster::replace(int rank) {
  const Machine& old = machine_of(rank);
  std::optional<Place> best;
  const auto distance = [&](int index) {
    const Machine& machine = machines[index];
    return std::tuple(machine.system != old.system, machine.rack != old.rack, &machine != &old,
                      machine.local_ranks != 0);
  };
  for (int index = 0; index < std::ssize(machines); ++index) {
    if (machines[index].lost || machines[index].spares == 0) continue;
    if (best && distance(best->machine) <= distance(index)) continue;
    if (const auto device = free_device(*this, machines[index], rank)) {
      best = {index, *device, generation + 1};
    }
  }
  if (!best) return false;
  machines[best->machine].spares -= 1;
  retired.push_back(std::exchange(places[rank], *best));
  return true;
}

std::string name_numbers(std::string_view noun, const std::vector<int>& ascending) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ascending.size(); first = ++last) {
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
    runs.push_back(first == last ? fmt::to_string(ascending[first])
                                 : fmt::format("{}-{}", ascending[first], ascending[last]));
  }
  return fmt::format("{}{} {}", noun, ascending.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

}  // namespace shardwright
