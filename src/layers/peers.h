#pragma once

#include "comm/generation.h"
#include "layout/mesh.h"

namespace shardwright {

/// The groups inside which a unit communicates, borrowed from a Generation.
struct Peers {
  /// Every rank asks for them in this one order, so making them cannot deadlock.
  Peers(Generation& generation, const Mesh& mesh)
      : tensor(generation.group("tensor", mesh.tensor_group(generation.rank()))),
        columns(generation.group("columns", mesh.column_group(generation.rank()))),
        stripes(generation.group("context", mesh.stripe_group(generation.rank()))),
        experts(generation.group("experts", mesh.expert_group(generation.rank()))) {}

  Communicator& tensor;
  Communicator& columns;
  Communicator& stripes;
  Communicator& experts;
};

}  // namespace shardwright
