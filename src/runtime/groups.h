#pragma once

#include <map>
#include <vector>

#include "comm/generation.h"
#include "layout/shard.h"

namespace shardwright {

/// The groups that a rank uses in a step, borrowed from its Generation.
struct Groups {
  /// Every rank asks for them in this one order, so making them cannot deadlock.
  Groups(Generation& generation, const Layout& layout, const Shard& shard)
      : tensor(generation.group("tensor", layout.mesh.tensor_group(generation.rank()))),
        pipeline(generation.group("pipeline", layout.mesh.pipeline_group(generation.rank()),
                                  Activity::idle)),
        zero(generation.group("zero", layout.zero_ranks(generation.rank()))) {
    for (const Cell& cell : shard.cells) holders[cell.holders] = nullptr;
    for (auto& [members, group] : holders) group = &generation.group("holders", members);
  }

  Communicator& tensor;
  Communicator& pipeline;
  Communicator& zero;
  std::map<std::vector<int>, Communicator*> holders;
};

}  // namespace shardwright
