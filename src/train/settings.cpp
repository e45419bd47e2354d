#include "train/settings.h"

#include <algorithm>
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

BatchSizes::BatchSizes(int64_t full, Ramp ramp, Position start) {
  const int64_t levels = divide_up(full - ramp.start, ramp.increment);
  Run next{start.steps, start.samples};
  while (levels > 0 && next.samples_before < ramp.samples) {
    const int64_t level = next.samples_before * levels / ramp.samples;
    next.size = ramp.start + level * ramp.increment;
    runs_.push_back(next);
    const int64_t level_end = divide_up((level + 1) * ramp.samples, levels);
    const int64_t steps = divide_up(level_end - next.samples_before, next.size);
    next.steps_before += steps;
    next.samples_before += steps * next.size;
  }
  next.size = full;
  runs_.push_back(next);
}

Range BatchSizes::samples_of(int64_t step) const {
  const Run& run = *(std::ranges::lower_bound(runs_, step, {}, &Run::steps_before) - 1);
  return Range{0, run.size}.shifted(run.samples_before + (step - 1 - run.steps_before) * run.size);
}

int64_t BatchSizes::steps_for(int64_t samples) const {
  const Run& run = *(std::ranges::lower_bound(runs_, samples, {}, &Run::samples_before) - 1);
  return run.steps_before + divide_up(samples - run.samples_before, run.size);
}

}  // namespace shardwright
