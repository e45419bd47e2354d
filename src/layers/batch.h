#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <span>
#include <vector>

#include "base/random.h"
#include "base/range.h"
#include "data/dataset.h"
#include "model/model_spec.h"
#include "ops/page_tables.h"

namespace shardwright {

/// One microbatch. Its samples lie end to end with no padding, so activations are [tokens, width].
/// Every stage has all of it, and so knows the size of what it will receive.
class Batch {
 public:
  /// `weight` is what one target's loss counts for: one over the targets of the whole step.
  Batch(std::span<const Sample> samples, double weight, at::Device device);

  /// For serving: the next tokens of some sequences, and the rows whose logits are wanted.
  Batch(const std::vector<TokenId>& ids, std::span<const PagedRun> runs,
        const std::vector<int64_t>& wanted, at::Device device);

  /// Turns dropout on. Each token's key is drawn from `step` by its sample's number in the step,
  /// counting from `first_sample`, and its place in that sample.
  void use_dropout(double rate, std::span<const Sample> samples, RandomStream step,
                   int64_t first_sample);

  int64_t size() const { return tokens.size(0); }

  struct Angles {
    at::Tensor cosines;
    at::Tensor sines;
  };
  /// Each token's rotation, computed once for all the layers that share it.
  const Angles& angles(const RotarySpec& rotary) const;
  /// For when `positions` has changed in place.
  void forget_angles();

  at::Tensor tokens;
  at::Tensor positions;  ///< Within each document.
  std::vector<Range> documents;
  at::Tensor predicting_rows;  ///< The tokens that reach the output layer,
  at::Tensor targets;          ///< and in training their targets.
  double target_weight = 0;
  PageTables page_tables;
  double dropout_rate = 0;
  at::Tensor dropout_keys;

 private:
  struct Rotation {
    RotarySpec rotary;
    at::Tensor frequencies;
    Angles angles;
  };
  mutable std::deque<Rotation> rotations_;
};

}  // namespace shardwright
