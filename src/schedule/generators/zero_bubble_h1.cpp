#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {

// ZB-H1 (arXiv 2401.10241): 1F1B in which weight gradients trail by the number of earlier stages.
// Input gradients then reach the first stage sooner, and the weights fill what was idle at the end.
// Every position holds what 1F1B's first does.
std::vector<Action> zero_bubble_h1(int position, PipelineSize size) {
  const int lag = size.positions - 1 - position;
  Lanes lanes({{.stage = position}});
  for (int turn = 0; turn < size.microbatches + lag; ++turn) {
    if (turn < size.microbatches) lanes.forward(0);
    if (turn >= lag) lanes.input_gradient(0);
    if (turn >= lag + position) lanes.weight_gradient();
  }
  return lanes.finish();
}

}  // namespace shardwright
