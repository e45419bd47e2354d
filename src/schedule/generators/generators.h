#pragma once

#include <vector>

#include "schedule/program.h"

namespace shardwright {

/// A generator gives one pipeline position's computations in order, and says nothing of messages.
/// Each is one file in this folder, and one line in the list in schedules.cpp.
using Generator = std::vector<Compute>(int position, int positions, int microbatches);

Generator gpipe;
Generator one_forward_one_backward;

}  // namespace shardwright
