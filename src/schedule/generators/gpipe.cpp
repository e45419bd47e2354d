#include "schedule/generators/generators.h"

namespace shardwright {

// GPipe (arXiv 1811.06965): every forward, then every backward. It holds the activations of all
// microbatches at once.
std::vector<Compute> gpipe(int position, int /*positions*/, int microbatches) {
  std::vector<Compute> order;
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
      order.push_back({pass, position, microbatch});
    }
  }
  return order;
}

}  // namespace shardwright
