#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"

namespace shardwright {

struct OptimizerSettings {
  std::string name = "adamw";
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double clip = 1;  ///< The largest gradient norm; 0 is no limit.
};

/// A linear rise to `peak` over `warmup` steps, and then a decay that would reach `least` one step
/// after the last, so that no step is wasted at either end.
struct LearningRate {
  std::string decay = "constant";  ///< Or "linear", or "cosine".
  double peak = 5e-5;
  double least = 0;
  int64_t warmup = 0;

  /// `step` counts from 1 to `steps`.
  double at(int64_t step, int64_t steps) const;
};

/// How far a run has come.
struct Position {
  int64_t steps = 0;
  int64_t samples = 0;
};

/// How many samples each step takes: a constant number, after an optional ramp.
class BatchSizes {
 public:
  /// As in Megatron-LM: from `start` up by `increment`, in equal stretches of the first `samples`.
  struct Ramp {
    int64_t start = 1;
    int64_t increment = 1;
    int64_t samples = 0;
  };

  /// It goes on from `start`, whatever sizes led there, and knows only of later steps.
  BatchSizes(int64_t full, Ramp ramp, Position start = {});

  /// The places in the order of samples that `step`, from 1, takes.
  Range samples_of(int64_t step) const;
  int64_t steps_for(int64_t samples) const;

 private:
  // Steps of one size. The last run never ends.
  struct Run {
    int64_t steps_before = 0;
    int64_t samples_before = 0;
    int64_t size = 1;
  };

  std::vector<Run> runs_;
};

}  // namespace shardwright
