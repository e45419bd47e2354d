#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "planner/unit_cost.h"

namespace shardwright {

/// A model cut into the stages of a schedule.
struct StageMap {
  StageMap(const Shape& shape, Schedule pipeline, std::vector<Range> cuts);

  Schedule schedule;
  std::vector<Range> stages;
  std::vector<std::array<int, kUnitKinds>> counts;  ///< Of each stage.
  std::vector<std::vector<int>> stages_at;          ///< Of each position.
};

/// How the problem's software would cut it. Nothing, if the model has too few parts.
std::optional<StageMap> usual_stage_map(const Problem& problem, const Schedule& schedule);

/// Simulations of the Programs that the executor runs, each made once.
class Simulations {
 public:
  /// Long steps repeat one steady state, so `measure` is taken of two shorter ones, and extended.
  template <typename Measure>
  std::vector<double> extend(const Schedule& schedule, int64_t microbatches, Measure measure) {
    const int64_t period = int64_t{2} * schedule.positions;
    const int64_t periods = microbatches / period - kPeriodsToSettle;
    if (periods < 3) return measure(of(schedule, microbatches));
    const int64_t settled = microbatches - periods * period;
    std::vector<double> values = measure(of(schedule, settled));
    const std::vector<double> next = measure(of(schedule, settled + period));
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] += (next[index] - values[index]) * periods;
    }
    return values;
  }

 private:
  static constexpr int64_t kPeriodsToSettle = 2;

  const Simulation& of(const Schedule& schedule, int64_t microbatches);

  std::map<std::tuple<std::string, int, int, bool, int64_t>, Simulation> made_;
};

}  // namespace shardwright
