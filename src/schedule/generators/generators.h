#pragma once

#include <vector>

#include "schedule/program.h"

namespace shardwright {

struct PipelineSize {
  int positions = 1;
  int chunks = 1;
  int microbatches = 1;
};

/// A generator gives one pipeline position's computations in order, and says nothing of messages.
/// If its pattern needs more microbatches than it is given, it uses more, and they are left out.
/// Each is a file in this folder, and one line in the list in schedules.cpp.
using Generator = std::vector<Action>(int position, PipelineSize size);

Generator gpipe;
Generator one_forward_one_backward;
Generator interleaved;
Generator zero_bubble_h1;
Generator zero_bubble_v;
Generator dualpipe;
Generator dualpipe_v;

}  // namespace shardwright
