#pragma once

#include "comm/generation.h"
#include "layout/mesh.h"

namespace shardwright {

/// The groups inside which a unit communicates, borrowed from a Generation.
struct Peers {
  /// Every rank asks for them in this one order, so making them cannot deadlock.
  Peers(Generation& generation, const Mesh& mesh)
      : rendezvous(generation.rendezvous()),
        tensor(generation.group("tensor", mesh.tensor_group(generation.rank()))),
        columns(generation.group("columns", mesh.column_group(generation.rank()))),
        stripes(generation.group("context", mesh.stripe_group(generation.rank()))),
        experts(generation.group("experts", mesh.expert_group(generation.rank()))) {}

  /// Waits for values that came from other ranks. A GPU's transport does not throw when one is
  /// lost, so this throws GenerationEnded if that may have spoilt them.
  at::Tensor to_host(const at::Tensor& values) const {
    at::Tensor host = values.cpu();
    rendezvous.check();
    return host;
  }

  const Rendezvous& rendezvous;
  Communicator& tensor;
  Communicator& columns;
  Communicator& stripes;
  Communicator& experts;
};

}  // namespace shardwright
