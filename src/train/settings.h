#pragma once

#include <cstdint>
#include <string>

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

}  // namespace shardwright
