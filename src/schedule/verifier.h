#pragma once

#include "schedule/program.h"

namespace shardwright {

/// Throws Failure unless the program runs every computation once, after its input, and finishes
/// under the strictest transport: no buffering, no tags, and each Post blocking until it is
/// matched.
void verify(const Program& program);

}  // namespace shardwright
