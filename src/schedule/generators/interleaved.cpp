#include <algorithm>

#include "base/range.h"
#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {

// Interleaved 1F1B (arXiv 2104.04473): stages are dealt round the positions several times, so the
// pipeline fills and drains that many times faster. A group of microbatches passes through one
// chunk before it starts the next. The paper's groups have exactly as many microbatches as there
// are positions; ours share out the remainder, so any number will do.
std::vector<Action> interleaved(int position, PipelineSize size) {
  const auto [positions, chunks, microbatches] = size;
  const int groups = std::max(1, microbatches / positions);
  std::vector<int> chunk_of_turn;
  for (int group = 0; group < groups; ++group) {
    for (int chunk = 0; chunk < chunks; ++chunk) {
      chunk_of_turn.insert(chunk_of_turn.end(), even_part(microbatches, groups, group).size(),
                           chunk);
    }
  }

  std::vector<Lanes::Lane> stages(chunks);
  for (int chunk = 0; chunk < chunks; ++chunk) stages[chunk].stage = chunk * positions + position;
  Lanes lanes(stages);
  const int turns = chunks * microbatches;
  const int64_t lag =
      (chunks - 1) * divide_up(microbatches, groups) + 2 * (positions - 1 - position);
  for (int turn = 0; turn < turns + lag; ++turn) {
    if (turn < turns) lanes.forward(chunk_of_turn[turn]);
    if (turn >= lag) lanes.backward(chunks - 1 - chunk_of_turn[turn - lag]);
  }
  return lanes.finish();
}

}  // namespace shardwright
