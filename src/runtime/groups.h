#pragma once

#include <map>
#include <vector>

#include "layers/peers.h"
#include "layout/shard.h"

namespace shardwright {

/// The groups that a rank uses in a step, borrowed from its Generation.
struct Groups : Peers {
  /// Every rank asks for them in this one order, so making them cannot deadlock.
  Groups(Generation& generation, const Layout& layout, const Shard& shard)
      : Peers(generation, layout.mesh),
        pipeline(generation.group("pipeline", layout.mesh.pipeline_group(generation.rank()),
                                  Activity::idle)),
        zero(generation.group("zero", layout.zero_ranks(generation.rank()))) {
    if (std::ranges::any_of(shard.buffers,
                            [](const auto& each) { return each.second.of_experts; })) {
      expert_zero = &generation.group("zero", layout.expert_zero_ranks(generation.rank()));
    }
    for (const Cell& cell : shard.cells) holders[cell.holders] = nullptr;
    for (auto& [members, group] : holders) group = &generation.group("holders", members);
  }

  /// Those that share the buffer's rows out.
  Communicator& zero_of(const Shard::Buffer& buffer) const {
    return buffer.of_experts ? *expert_zero : zero;
  }

  Communicator& pipeline;
  Communicator& zero;
  Communicator* expert_zero = nullptr;
  std::map<std::vector<int>, Communicator*> holders;
};

}  // namespace shardwright
