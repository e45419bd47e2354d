#pragma once

#include "planner/links.h"
#include "planner/problem.h"
#include "schedule/simulator.h"

namespace shardwright {

/// Parameters, by which ranks have copies of them.
struct ParameterCount {
  double dense = 0;
  double experts = 0;
  double total() const { return dense + experts; }
};

/// What a unit, or a run of them, costs the busiest rank for one microbatch.
struct UnitCost {
  Durations durations{0, 0, 0};
  Seconds seconds;  ///< The same time, by its cause.
  ParameterCount parameters;
  double kept_bytes = 0;  ///< From forward until backward.
  // The most of any one unit.
  double working_bytes = 0;
  double unit_parameters = 0;

  void add(const UnitCost& other, double times);
};

using UnitCosts = std::array<UnitCost, kUnitKinds>;

/// They do not depend on the schedule. `samples` are those of a microbatch, on average.
UnitCosts cost_units(const Problem& problem, const Strategy& strategy, double samples);

/// The groups that sum the gradients of dense weights, and of experts.
struct CopyGroups {
  GroupShape sharing;  ///< Those of one ZeRO group,
  GroupShape across;   ///< and a rank of each such group.
};
std::array<CopyGroups, 2> copy_groups(const Strategy& strategy);

}  // namespace shardwright
