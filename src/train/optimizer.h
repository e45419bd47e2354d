#pragma once

#include <map>

#include "runtime/engine.h"
#include "train/settings.h"

namespace shardwright {

/// AdamW, LAMB or plain SGD, with clipping, on the rows that a rank keeps. Holders of an element
/// have the same gradient and the same state, and so stay equal without sending it.
class Optimizer {
 public:
  /// Takes its memory now, so that a job that does not fit fails in its first step.
  Optimizer(OptimizerSettings settings, const ModelSpec& model, Engine& engine);

  /// `gradient_norm` is that of the whole model.
  void update(const at::Tensor& gradient_norm, double learning_rate);

 private:
  AdamStep adam_step(WeightId id, double learning_rate) const;
  at::Tensor lamb_direction(WeightId id, const Kernels::Moments& moments,
                            const at::Tensor& gradient, const at::Tensor& scale) const;
  at::Tensor trust_ratios(const at::Tensor& scale);
  void update_by_lamb(const at::Tensor& scale, double learning_rate);

  OptimizerSettings settings_;
  const ModelSpec& model_;
  Engine& engine_;
  Parameters& parameters_;
  const Kernels& kernels_;
  int64_t updates_ = 0;
  std::map<WeightId, Kernels::Moments> moments_;
};

}  // namespace shardwright
