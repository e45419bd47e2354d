#pragma once

#include <optional>

#include "ops/packed_layout.h"
#include "runtime/job.h"
#include "serve/memory_plan.h"
#include "serve/scheduler.h"

namespace shardwright {

/// What every rank needs in order to serve a model. Activations are always fp32.
struct ServingJob {
  Job job;
  std::optional<Format> quantized;
  bool has_half_cache = false;
  CacheWish cache;
  std::optional<int64_t> memory_limit;  ///< For a machine's ranks together, or a GPU's.
  BatchLimits limits;
  int64_t most_waiting = 256;
};

}  // namespace shardwright
