#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {

// 1F1B (PipeDream-Flush, arXiv 2006.09503): backwards trail forwards by the number of later stages.
// It idles as long as GPipe, but holds no more microbatches than there are stages.
std::vector<Action> one_forward_one_backward(int position, PipelineSize size) {
  const int lag = size.positions - 1 - position;
  Lanes lanes({{.stage = position}});
  for (int turn = 0; turn < size.microbatches + lag; ++turn) {
    if (turn < size.microbatches) lanes.forward(0);
    if (turn >= lag) lanes.backward(0);
  }
  return lanes.finish();
}

}  // namespace shardwright
