#pragma once

#include <map>

#include "layers/unit.h"
#include "train/settings.h"

namespace shardwright {

/// AdamW or plain SGD, with clipping. An update is local: holders of an element have the same
/// gradient and the same state, and so stay equal without communicating.
class Optimizer {
 public:
  Optimizer(OptimizerSettings settings, const ModelSpec& model, const Kernels& kernels)
      : settings_(std::move(settings)), model_(model), kernels_(kernels) {}

  /// `gradient_norm` is that of the whole model.
  void update(Weights& weights, const at::Tensor& gradient_norm, double learning_rate);

 private:
  AdamStep adam_step(WeightId id, double learning_rate) const;
  const Kernels::Moments& moments(WeightId id, const at::Tensor& values);

  OptimizerSettings settings_;
  const ModelSpec& model_;
  const Kernels& kernels_;
  int64_t updates_ = 0;
  std::map<WeightId, Kernels::Moments> moments_;
};

}  // namespace shardwright
