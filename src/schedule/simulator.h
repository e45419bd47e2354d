#pragma once

#include <map>

#include "schedule/program.h"

namespace shardwright {

struct Durations {
  double forward = 1;
  double backward = 2;
};

struct Slot {
  int position = 0;
  double start = 0;
  double end = 0;
};

/// When each computation runs if it starts as early as it can, and messages take no time. Throws
/// Failure if the order of computation can never finish.
std::map<Compute, Slot> simulate(const Program& program, Durations durations);

}  // namespace shardwright
