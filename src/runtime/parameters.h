#pragma once

#include "comm/generation.h"
#include "layers/unit.h"
#include "layout/shard.h"
#include "model/model_source.h"

namespace shardwright {

/// A rank's weights and gradients. Everything here is a loop over the cells of its Shard.
class Parameters {
 public:
  /// Reads this rank's bytes alone. With no stored weights, draws them from the seed, as a function
  /// of each element's name and place in its full tensor.
  Parameters(const ModelSource& source, Shard shard, uint64_t seed, at::TensorOptions options);

  Weights& weights() { return weights_; }
  const Shard& shard() const { return shard_; }
  at::Tensor values(const Cell& cell) const;
  at::Tensor gradient(const Cell& cell);

  /// Leaves every holder of a cell with the whole of its gradient, and with the same bits.
  void sum_gradients(Generation& generation);
  /// This rank's term of the squared gradient norm, in which each element counts once.
  at::Tensor owned_gradient_squares(const Kernels& kernels);

  // Each rank writes the cells that it owns, so together they fill the files.
  void save_values(const TensorFiles& files) const;
  void save_gradients(const TensorFiles& files);

 private:
  const ModelSpec& model_;
  at::Device device_;
  Shard shard_;
  Weights weights_;
};

}  // namespace shardwright
