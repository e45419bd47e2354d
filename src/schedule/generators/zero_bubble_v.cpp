#include <algorithm>

#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {

// ZB-V (arXiv 2401.10241, 2405.15362): the model runs down the positions and back up, so the first
// position also has the last stage, and can start backward at once. Weight gradients fill the rest.
std::vector<Action> zero_bubble_v(int position, PipelineSize size) {
  constexpr int kDown = 0;
  constexpr int kUp = 1;
  const int microbatches = std::max(size.microbatches, 2 * size.positions - 1);
  const int to_turn = size.positions - position;  // From here to the foot of the V, inclusive.
  Lanes lanes({{.stage = position}, {.stage = 2 * size.positions - 1 - position}});

  // Until the first microbatch comes back up, and then until its gradient comes down.
  for (int turn = 0; turn < 2 * to_turn - 1; ++turn) lanes.forward(kDown);
  for (int turn = 0; turn < position; ++turn) {
    lanes.forward(kUp);
    lanes.forward(kDown);
  }
  for (int microbatch = position; microbatch < microbatches; ++microbatch) {
    if (microbatch >= size.positions) {
      if (microbatch + to_turn <= microbatches) lanes.forward(kDown);
      lanes.input_gradient(kDown);
      lanes.weight_gradient();
    }
    lanes.forward(kUp);
    lanes.input_gradient(kUp);
    lanes.weight_gradient();
  }
  // Others are waiting for the last input gradients, so those go first.
  for (int turn = 0; turn < position; ++turn) {
    lanes.input_gradient(kDown);
    lanes.input_gradient(kUp);
  }
  for (int turn = 0; turn < to_turn; ++turn) {
    lanes.input_gradient(kDown);
    lanes.weight_gradient();
  }
  return lanes.finish();
}

}  // namespace shardwright
