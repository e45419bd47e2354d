#include "launch/rank_seat.h"

#include <algorithm>
#include <set>

#include "launch/this_machine.h"

namespace shardwright {

bool RankSeat::shares_gpus() const {
  return std::ranges::any_of(roster.places, [&](const Place& place) {
    const int gpus = roster.machines[place.machine].gpus;
    return gpus > 0 && place.device >= gpus;
  });
}

Network RankSeat::network() const {
  const Machine& mine = roster.machine_of(rank);
  std::set<std::string> systems;
  std::set<std::string> kernels;
  for (const Place& place : roster.places) {
    systems.insert(roster.machines[place.machine].system);
    kernels.insert(roster.machines[place.machine].kernel);
  }
  if (systems.size() == 1) return {};
  const std::vector<Interface> interfaces = list_interfaces();
  const auto found = std::ranges::find(interfaces, mine.address, &Interface::address);
  return {.spans_hosts = true,
          .shared_memory = kernels.size() == systems.size(),
          // Loopback answers at many addresses that it does not list.
          .interface = found == interfaces.end() ? "lo" : found->name,
          .rdma_ports = rdma_ports()};
}

}  // namespace shardwright
