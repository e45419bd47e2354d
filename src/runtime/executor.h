#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "layers/unit.h"
#include "schedule/program.h"

namespace shardwright {

/// The phases of a stage's units, end to end.
using Stage = std::vector<Phase>;

/// Runs one rank's part of a Program, once. It knows nothing of any schedule or any layer.
struct Executor {
  const ModelSpec& model;
  const std::map<int, Stage>& stages;
  const Kernels& kernels;
  at::TensorOptions activations;
  Weights& weights;
  Communicator& tensor_group;
  Communicator& pipeline_group;

  /// Adds to the weights' gradients, if the program has backward passes. Returns the weighted loss
  /// of `batches` on the ranks that hold the head, and zero on the others.
  at::Tensor run(const Program& program, std::span<const Batch> batches) const;
};

}  // namespace shardwright
