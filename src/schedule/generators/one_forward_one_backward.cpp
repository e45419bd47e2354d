#include "schedule/generators/generators.h"

namespace shardwright {

// 1F1B (PipeDream-Flush, arXiv 2006.09503): backwards trail forwards by the number of later stages.
// It idles as long as GPipe, but holds no more microbatches than there are stages.
std::vector<Compute> one_forward_one_backward(int position, int positions, int microbatches) {
  const int lag = positions - 1 - position;
  std::vector<Compute> order;
  for (int turn = 0; turn < microbatches + lag; ++turn) {
    if (turn < microbatches) order.push_back({Pass::forward, position, turn});
    if (turn >= lag) order.push_back({Pass::backward, position, turn - lag});
  }
  return order;
}

}  // namespace shardwright
