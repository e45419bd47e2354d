#pragma once

#include "planner/runs.h"

namespace shardwright {

/// Fits a profile to the sound runs of each software. Every group counts alike, and a few wild runs
/// count for little. A fit starts from Software's defaults, never from an earlier fit.
Profiles calibrate(std::span<const MeasuredRun> runs, Simulations& simulations);

/// Predicts each run from a fit to the runs of the other models alone.
std::vector<Estimate> predict_left_out(std::span<const MeasuredRun> runs, Simulations& simulations);

}  // namespace shardwright
