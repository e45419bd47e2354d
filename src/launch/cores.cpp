#include "launch/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/range.h"

namespace shardwright {
namespace {

int topology_number(int processor, std::string_view name, int fallback) {
  std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", processor, name));
  int value = 0;
  return file >> value ? value : fallback;
}

int64_t within_quota(int64_t cores) {
  std::ifstream file("/sys/fs/cgroup/cpu.max");  // "max 100000" where there is no quota.
  int64_t quota = 0;
  int64_t period = 0;
  return file >> quota >> period && period > 0 ? std::min(cores, divide_up(quota, period)) : cores;
}

}  // namespace

std::vector<Core> available_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    throw Failure("cannot list this process's cores: {}", system_error_text());
  }
  // Ordered by socket, so that a rank's cores are neighbours.
  std::map<std::pair<int, int>, Core> by_place;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &allowed)) continue;
    by_place[{topology_number(processor, "physical_package_id", 0),
              topology_number(processor, "thread_siblings_list", processor)}]
        .push_back(processor);
  }
  std::vector<Core> cores;
  cores.reserve(by_place.size());
  for (auto& [place, core] : by_place) cores.push_back(std::move(core));
  return cores;
}

int default_threads(int ranks) {
  return std::max(1, static_cast<int>(within_quota(std::ssize(available_cores())) / ranks));
}

std::vector<int> processors_for(std::span<const Core> cores, int ranks, int threads, int rank) {
  if (std::ssize(cores) / ranks != threads || 2 * ranks * threads <= std::ssize(cores)) return {};
  std::vector<int> processors;
  for (const Core& core : cores.subspan(static_cast<size_t>(rank) * threads, threads)) {
    processors.insert(processors.end(), core.begin(), core.end());
  }
  return processors;
}

void pin_to(std::span<const int> processors) {
  if (processors.empty()) return;
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  for (const int processor : processors) CPU_SET(processor, &chosen);
  if (sched_setaffinity(0, sizeof chosen, &chosen) != 0) {
    throw Failure("cannot pin a rank to its cores: {}", system_error_text());
  }
}

}  // namespace shardwright
