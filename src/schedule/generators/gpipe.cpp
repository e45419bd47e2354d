#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {

// GPipe (arXiv 1811.06965): every forward, then every backward. It holds the activations of all
// microbatches at once.
std::vector<Action> gpipe(int position, PipelineSize size) {
  Lanes lanes({{.stage = position}});
  for (int turn = 0; turn < size.microbatches; ++turn) lanes.forward(0);
  for (int turn = 0; turn < size.microbatches; ++turn) lanes.backward(0);
  return lanes.finish();
}

}  // namespace shardwright
