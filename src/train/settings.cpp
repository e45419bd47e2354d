#include "train/settings.h"

#include <cmath>
#include <numbers>

namespace shardwright {

double LearningRate::at(int64_t step, int64_t steps) const {
  if (step <= warmup) return peak * step / warmup;
  if (decay == "constant") return peak;
  const double done = static_cast<double>(step - 1 - warmup) / (steps - warmup);
  const double left = decay == "linear" ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return least + (peak - least) * left;
}

}  // namespace shardwright
