#pragma once

#include "infer/serving_job.h"
#include "layers/context.h"
#include "layout/shard.h"

namespace shardwright {

/// What `load_packed_weights` will take.
int64_t packed_bytes(const ServingJob& serving, const Shard& shard);

/// Reads this rank's bytes alone, a few megabytes at a time, and packs them as it goes.
Weights load_packed_weights(const ServingJob& serving, const Shard& shard, at::Device device);

}  // namespace shardwright
