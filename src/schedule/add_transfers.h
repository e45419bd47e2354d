#pragma once

#include "schedule/program.h"

namespace shardwright {

/// Adds the sends and receives that a program of computations alone needs.
///
/// Both ends post a message at the simulated time at which it is produced. All positions then agree
/// on one order of messages, so they match without tags and cannot wait on each other in a cycle,
/// however the real times differ. This holds for any order of computation.
Program add_transfers(Program program);

}  // namespace shardwright
