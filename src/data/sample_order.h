#pragma once

#include <cstdint>

namespace shardwright {

/// The order in which training meets a dataset's samples, epoch after epoch. It holds no state, so
/// a step's samples depend on the seed and the step alone.
struct SampleOrder {
  int64_t samples = 0;
  uint64_t seed = 0;
  bool shuffle = true;

  /// The index of the sample at `position`, counted from the start of the first epoch.
  int64_t at(int64_t position) const;
};

}  // namespace shardwright
