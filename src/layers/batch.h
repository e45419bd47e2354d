#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/dataset.h"
#include "model/model_spec.h"

namespace shardwright {

/// One microbatch. Its samples lie end to end with no padding, so activations are [tokens, width].
/// Every stage has all of it, and so knows the size of what it will receive.
class Batch {
 public:
  /// `weight` is what one target's loss counts for: one over the targets of the whole step.
  Batch(std::span<const Sample> samples, double weight, at::Device device);

  int64_t size() const { return tokens.size(0); }

  struct Angles {
    at::Tensor cosines;
    at::Tensor sines;
  };
  /// Each token's rotation, computed once for all the layers that share it.
  const Angles& angles(const RotarySpec& rotary) const;

  at::Tensor tokens;
  at::Tensor positions;  ///< Within each document.
  std::vector<Range> documents;
  at::Tensor trained_rows;  ///< The tokens that have a target,
  at::Tensor targets;       ///< and those targets.
  double target_weight;

 private:
  mutable std::deque<std::pair<RotarySpec, Angles>> angles_;
};

}  // namespace shardwright
