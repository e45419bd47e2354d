#pragma once

#include <map>

#include "schedule/program.h"

namespace shardwright {

/// The times of one stage on one microbatch.
struct Durations {
  double forward = 1;
  double input_gradient = 1;
  double weight_gradient = 1;
};

/// The two halves of a pair have the same slot.
struct Slot {
  int position = 0;
  double start = 0;
  double end = 0;
};

using Slots = std::map<Compute, Slot>;

/// When each computation runs if it starts as early as it can, and messages take no time. Throws
/// Failure if the order of computation can never finish.
Slots simulate(const Program& program, Durations durations);

struct StepShape {
  Slots slots;
  double length = 0;
  double idle = 0;  ///< The length, less the work of one position.
  /// The most that a position holds, in microbatches on one position's share of the model. They are
  /// held from the start of a forward until the weight gradients are done.
  double peak_activations = 0;
};

/// `costs` are the times of one position's share of the model, however many stages that is.
StepShape measure_step(const Program& program, Durations costs);

}  // namespace shardwright
