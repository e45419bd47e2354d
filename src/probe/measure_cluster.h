#pragma once

#include "planner/hardware.h"
#include "runtime/job.h"

namespace shardwright {

/// Times the kernels and the link of the job's ranks on this machine, all working at once, as they
/// would in a step. `host_bytes` is the memory that ranks on CPUs have between them.
Cluster measure_cluster(const Job& job, int64_t host_bytes);

}  // namespace shardwright
