#pragma once

#include "planner/stage_map.h"

namespace shardwright {

struct Estimate {
  Candidate candidate;
  int64_t microbatches = 0;
  Seconds seconds;  ///< Of a step, on the average rank.
  Bytes bytes;      ///< At the peak, on the fullest rank.

  double step_seconds() const { return seconds.total(); }
  bool fits(const Problem& problem) const {
    return bytes.total() <= problem.cluster.memory_bytes();
  }
};

/// Model FLOPs over the bf16 peak, or in fp32 over its own. Masked attention and recomputation are
/// not counted.
double utilisation(const Problem& problem, double step_seconds);

/// What waiting for the slowest rank makes of a time.
double jitter_factor(const Problem& problem);

int64_t count_microbatches(const Problem& problem, const Candidate& candidate);
UnitCosts cost_units(const Problem& problem, const Candidate& candidate);
Schedule schedule_of(const Strategy& strategy);

/// Memory that does not depend on the microbatches, for a rank that has `units`.
Bytes state_bytes(const Problem& problem, const Strategy& strategy, const UnitCost& units);
/// What such a rank does once in a step, after the pipeline. `behind` seconds of computation come
/// late enough to hide traffic.
Seconds closing_seconds(const Problem& problem, const Strategy& strategy, const UnitCost& units,
                        double behind);

/// One candidate's step, in two degrees of detail.
class StepModel {
 public:
  /// It keeps references to all but `units`.
  StepModel(const Problem& problem, const Candidate& candidate, const UnitCosts& units,
            const StageMap& map);

  /// No more than the estimate's before the closing sums and the update, and far cheaper.
  double least_seconds() const;
  Estimate estimate(Simulations& simulations) const;

  /// For drawing.
  Slots slots(const Program& program) const;

 private:
  void add_transfers();
  Seconds closing() const;
  Bytes peak_bytes(Simulations& simulations) const;

  const Problem& problem_;
  const Candidate& candidate_;
  const StageMap& map_;
  Links links_;
  int64_t microbatches_;
  double share_;  // Of the microbatches, that a stage at one position runs.
  std::vector<UnitCost> stages_;
  std::vector<Durations> durations_;
  std::vector<UnitCost> positions_;
  double transfer_ = 0;
};

/// Throws InputError if the candidate cannot work.
StageMap stage_map_of(const Problem& problem, const Strategy& strategy);
Estimate estimate(const Problem& problem, const Candidate& candidate, Simulations& simulations);

}  // namespace shardwright
