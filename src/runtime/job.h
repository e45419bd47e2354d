#pragma once

#include <cstdint>

#include "layout/layout.h"
#include "model/model_source.h"

namespace shardwright {

/// What every rank needs in order to run a model. All of it is checked before any rank starts.
struct Job {
  ModelSource source;
  Layout layout;
  int64_t sequence_length = 1;
  int64_t global_batch = 1;  ///< Samples in a step, over all replicas.
  int64_t micro_batch = 1;   ///< The most samples that a rank runs at once.
  uint64_t seed = 0;
  int threads = 1;
  bool tuned_kernels = true;
  bool strict_transport = false;
};

}  // namespace shardwright
