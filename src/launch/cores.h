#pragma once

#include <span>
#include <vector>

namespace shardwright {

/// A physical core, as the logical processors that share it.
using Core = std::vector<int>;

/// The cores that this process may run on.
std::vector<Core> available_cores();

/// How many threads each of `ranks` ranks can keep busy, within any container's CPU quota.
int default_threads(int ranks);

/// The processors to pin a rank to. Ranks are pinned only when they divide the whole machine
/// between them; otherwise this is empty, so that two small jobs do not pile onto the same cores.
std::vector<int> processors_for(std::span<const Core> cores, int ranks, int threads, int rank);

/// Confines this process, and the threads that it starts later.
void pin_to(std::span<const int> processors);

}  // namespace shardwright
