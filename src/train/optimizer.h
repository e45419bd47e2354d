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

  /// For LAMB, a ratio for each tensor, which takes every rank; for the others, none. It changes
  /// nothing. `gradient_norm` is that of the whole model.
  at::Tensor trust_ratios(const at::Tensor& gradient_norm);
  /// Involves no other rank, so it always finishes.
  void update(const at::Tensor& gradient_norm, const at::Tensor& ratios, double learning_rate);
  void update(const at::Tensor& gradient_norm, double learning_rate) {
    update(gradient_norm, trust_ratios(gradient_norm), learning_rate);
  }

  bool has_state() const { return settings_.name != "sgd"; }
  /// What it remembers of a cell: the two moments, or for SGD nothing.
  Tensors state_of(const Cell& cell) const;
  /// Call it after replacing that state.
  void set_updates_made(int64_t count) { updates_ = count; }

 private:
  AdamStep adam_step(WeightId id, double learning_rate) const;
  at::Tensor lamb_direction(WeightId id, const Kernels::Moments& moments,
                            const at::Tensor& gradient, const at::Tensor& scale) const;
  void update_by_lamb(const at::Tensor& scale, const at::Tensor& rates);

  OptimizerSettings settings_;
  const ModelSpec& model_;
  Engine& engine_;
  Parameters& parameters_;
  const Kernels& kernels_;
  int64_t updates_ = 0;
  std::map<WeightId, Kernels::Moments> moments_;
};

}  // namespace shardwright
