#pragma once

#include <span>
#include <variant>
#include <vector>

#include "layers/unit.h"
#include "layout/layout.h"
#include "schedule/program.h"

namespace shardwright {

// Steps that start communication do not wait for it. So what overlaps with what is decided by their
// order alone, here, and the executor has no cases for it.
namespace step {

/// Waits for the inputs of an action.
struct Begin {
  Action action;
};
/// Waits for its computation's last exchange, runs a phase or its backward, and starts the next.
struct RunPhase {
  Compute compute;
  int unit = 0;
  int phase = 0;
};
/// Does what a unit's split backward put off.
struct AddWeightGradients {
  int unit = 0;
  int microbatch = 0;
};
/// Makes the outputs of an action the inputs of others.
struct End {
  Action action;
};

/// Starts fetching the rows of a unit's weights that the rest of the ZeRO group keeps.
struct Gather {
  int unit = 0;
};
struct AwaitWeights {
  int unit = 0;
};
/// Ends one Gather's claim on them.
struct Release {
  int unit = 0;
};

/// Starts summing gradients over the ZeRO group, onto the ranks that keep their rows.
struct Scatter {
  std::vector<WeightId> weights;
};
/// Starts summing finished gradients among the holders of each cell.
struct Sum {
  std::vector<WeightId> weights;
};
/// Waits for the rest of the pipeline, so that this wait is not mistaken for communication.
struct Meet {};

}  // namespace step

using Step = std::variant<step::Begin, step::RunPhase, step::AddWeightGradients, step::End, Post,
                          step::Gather, step::AwaitWeights, step::Release, step::Scatter, step::Sum,
                          step::Meet>;

/// Everything that a rank does to run a Program, in order.
///
/// It is the same for all the ranks at a pipeline position. They meet in each collective at the
/// same step, and so act as one position of the Program, which the verifier has cleared.
using Itinerary = std::vector<Step>;

Itinerary make_itinerary(const ModelSpec& model, std::span<const Unit> units, const Layout& layout,
                         const Program& program, int position);

/// The exchange that a RunPhase starts.
Exchange exchange_after(std::span<const Unit> units, const step::RunPhase& run);

}  // namespace shardwright
