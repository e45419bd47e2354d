#pragma once

#include <span>

#include "comm/timeline.h"
#include "runtime/groups.h"
#include "runtime/itinerary.h"
#include "runtime/parameters.h"

namespace shardwright {

/// Runs one rank's Itinerary, once. It knows nothing of any schedule or any layer.
struct Executor {
  const ModelSpec& model;
  const Layout& layout;
  std::span<const Unit> units;
  const Kernels& kernels;
  const Products& products;
  at::TensorOptions activations;
  Parameters& parameters;
  Groups groups;
  Timeline& timeline;
  const ExpertTally* tally = nullptr;

  /// If the program has backward passes, leaves every holder of a cell with the whole of its
  /// gradient, and with the same bits. Returns the weighted loss of the microbatches whose head
  /// this rank ran.
  at::Tensor run(const Program& program, const Itinerary& itinerary,
                 std::span<const Batch> batches) const;
};

}  // namespace shardwright
