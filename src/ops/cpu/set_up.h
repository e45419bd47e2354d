#pragma once

namespace shardwright {

/// Gives this process's LibTorch its thread count, and an Arena for all but small tensors. Call it
/// once, before the first tensor.
void set_up_cpu(int threads);

}  // namespace shardwright
