#pragma once

#include <deque>
#include <initializer_list>
#include <vector>

#include "schedule/program.h"

namespace shardwright {

/// Writes a position's order of work. A lane is one of its stages, through which microbatches pass
/// in order, so a generator says only which lane goes next.
class Lanes {
 public:
  struct Lane {
    int stage = 0;
    int first_microbatch = 0;
    int stride = 1;
  };

  explicit Lanes(const std::vector<Lane>& lanes) : forwards_(lanes), backwards_(lanes) {}
  Lanes(std::initializer_list<Lane> lanes) : Lanes(std::vector(lanes)) {}

  void forward(int lane) { order_.emplace_back(next(Pass::forward, lane)); }
  void backward(int lane) { order_.emplace_back(next(Pass::backward, lane)); }
  void pair(int forward_lane, int backward_lane) {
    order_.emplace_back(
        Pair{next(Pass::forward, forward_lane), next(Pass::backward, backward_lane)});
  }

  /// A backward that leaves its weight gradients waiting.
  void input_gradient(int lane) {
    const Compute compute = next(Pass::backward, lane);
    order_.emplace_back(compute);
    waiting_.push_back(compute.as(Pass::weight_gradient));
  }
  /// The ones that have waited longest.
  void weight_gradient() {
    order_.emplace_back(waiting_.at(0));
    waiting_.pop_front();
  }

  /// The order, ending with the weight gradients that still wait.
  std::vector<Action> finish() {
    while (!waiting_.empty()) weight_gradient();
    return std::move(order_);
  }

 private:
  Compute next(Pass pass, int lane) {
    Lane& rest = (pass == Pass::forward ? forwards_ : backwards_).at(lane);
    const Compute compute{pass, rest.stage, rest.first_microbatch};
    rest.first_microbatch += rest.stride;
    return compute;
  }

  // What remains of each lane.
  std::vector<Lane> forwards_;
  std::vector<Lane> backwards_;
  std::deque<Compute> waiting_;
  std::vector<Action> order_;
};

}  // namespace shardwright
