#pragma once

#include "probe/survey.h"
#include "runtime/job.h"

namespace shardwright {

/// Starts the job's ranks, which need no model, and times their links one at a time: every link of
/// up to 8 ranks, and of more, those between neighbours along each axis of the mesh.
Survey measure(const Job& job);

}  // namespace shardwright
