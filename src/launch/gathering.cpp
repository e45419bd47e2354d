#include "launch/gathering.h"

#include <fmt/ranges.h>

namespace shardwright {

std::optional<std::string> objection_to(const control::Hello& hello, const Launch& launch,
                                        const Roster& roster, const JobFolder* folder) {
  const Machine& caller = hello.machine;
  const std::vector<std::string> found =
      differences(hello.facts, "on " + caller.name(), launch.facts,
                  fmt::format("on node {}", launch.site.node));
  if (!found.empty()) {
    return fmt::format("the machines disagree: {}; run the same command on the same files",
                       fmt::join(found, "; "));
  }
  if (folder != nullptr && !folder->has_mark_of(caller.id)) {
    return fmt::format(
        "--out {} is not shared: node {} cannot see what {} wrote there; use a folder on a file "
        "system that all machines mount",
        folder->path().string(), launch.site.node, caller.name());
  }
  for (const Machine& other : roster.machines) {
    if (other.lost || other.node != caller.node || caller.node < 0) continue;
    return fmt::format("both {} and {} have --node-rank {}; give each its own{}", other.host,
                       caller.host, caller.node,
                       roster.generation > 0 ? ", or join with --standby" : "");
  }
  return std::nullopt;
}

std::vector<int> missing_nodes(const Roster& roster, int nodes) {
  std::vector<bool> present(nodes);
  for (const Machine& machine : roster.machines) {
    if (machine.node >= 0 && machine.node < nodes) present[machine.node] = true;
  }
  std::vector<int> missing;
  for (int node = 0; node < nodes; ++node) {
    if (!present[node]) missing.push_back(node);
  }
  return missing;
}

std::vector<std::string> describe_machines(const Roster& roster) {
  const int count = static_cast<int>(roster.machines.size());
  if (count == 1) return {};
  if (count > 16) return {fmt::format("all {} nodes have joined", count)};
  std::vector<std::string> lines;
  lines.reserve(count);
  for (int index = 0; index < count; ++index) {
    const Machine& machine = roster.machines[index];
    const std::vector<int> ranks = roster.ranks_on(index);
    lines.push_back(fmt::format("{} at {}{}: {}", machine.name(), machine.address,
                                machine.rack.empty() ? "" : ", in " + machine.rack,
                                ranks.empty() ? "standing by" : name_numbers("rank", ranks)));
  }
  return lines;
}

}  // namespace shardwright
