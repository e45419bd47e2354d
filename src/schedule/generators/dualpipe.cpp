#include <algorithm>

#include "base/range.h"
#include "schedule/generators/generators.h"
#include "schedule/generators/lanes.h"

namespace shardwright {
namespace {

// A position has an early stage, whose microbatches travel towards the middle of the model, and a
// late one, whose microbatches travel away from it.
constexpr int kEarly = 0;
constexpr int kLate = 1;

// `outer` and `inner` count the positions between this one and the end, and the middle.
std::vector<Action> half_of_dualpipe(Lanes lanes, int outer, int inner, int microbatches) {
  const int steady = std::max(1 + outer, microbatches - outer - 2 * inner - 1);

  for (int turn = 0; turn < 2 * inner; ++turn) lanes.forward(kEarly);
  for (int turn = 0; turn <= outer; ++turn) {
    lanes.forward(kEarly);
    lanes.forward(kLate);
  }
  for (int turn = 0; turn < inner; ++turn) {
    lanes.input_gradient(kLate);
    lanes.weight_gradient();
    lanes.forward(kLate);
  }
  for (int turn = 0; turn < steady; ++turn) {
    if (turn == 0 && inner == 0) {  // The first gradient has yet to arrive.
      lanes.forward(kEarly);
      lanes.backward(kLate);
    } else {
      lanes.pair(kEarly, kLate);
    }
    lanes.pair(kLate, kEarly);
  }
  for (int turn = 0; turn < inner; ++turn) {
    lanes.backward(kLate);
    lanes.pair(kLate, kEarly);
  }
  for (int turn = 0; turn < 2 * (outer + 1); ++turn) {
    const int lane = turn % 2 == 0 ? kLate : kEarly;
    turn <= outer ? lanes.backward(lane) : lanes.input_gradient(lane);
  }
  for (int turn = 0; turn < inner; ++turn) {
    lanes.weight_gradient();
    lanes.input_gradient(kEarly);
  }
  return lanes.finish();
}

}  // namespace

// DualPipe (arXiv 2412.19437): two copies of the model face opposite ways. Even microbatches enter
// at the first position and odd ones at the last, so a position always has a forward of one to pair
// with a backward of the other.
std::vector<Action> dualpipe(int position, PipelineSize size) {
  const int mirror = size.positions - 1 - position;
  const Lanes::Lane even{.stage = position, .first_microbatch = 0, .stride = 2};
  const Lanes::Lane odd{.stage = mirror, .first_microbatch = 1, .stride = 2};
  const int outer = std::min(position, mirror);
  return half_of_dualpipe(position < mirror ? Lanes({even, odd}) : Lanes({odd, even}), outer,
                          size.positions / 2 - 1 - outer,
                          static_cast<int>(divide_up(size.microbatches, 2)));
}

// DualPipe's two halves mirror each other. DualPipeV keeps one, and turns back at the middle, so it
// needs only one copy of the model.
std::vector<Action> dualpipe_v(int position, PipelineSize size) {
  return half_of_dualpipe(
      Lanes({{.stage = position}, {.stage = 2 * size.positions - 1 - position}}), position,
      size.positions - 1 - position, size.microbatches);
}

}  // namespace shardwright
