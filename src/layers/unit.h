#pragma once

#include <functional>
#include <map>
#include <vector>

#include "comm/communicator.h"
#include "layers/batch.h"
#include "model/model_spec.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/weight.h"

namespace shardwright {

using Weights = std::map<WeightId, Weight>;

/// What a phase may use, lent for one call. The kernels and the weights outlive its backward.
struct Context {
  const ModelSpec& model;
  const Batch& batch;
  const Kernels& kernels;
  Weights& weights;
  Communicator& tensor_group;

  Weight& weight(WeightId id) const { return weights.at(id); }
  /// The items of an evenly cut dimension that this rank has.
  Range share_of(int64_t items) const {
    return even_part(items, tensor_group.size(), tensor_group.index());
  }
};

/// What tensor ranks do with a phase's last output. Each is the other's adjoint: they are f and g
/// in Megatron-LM (arXiv 1909.08053).
enum class Exchange {
  none,
  /// Every rank has the whole, and each will use it for its own heads or neurons. Nothing moves
  /// forward; backward, their gradients are summed.
  fan_out,
  /// Each rank has a partial sum. They are summed forward; backward, nothing moves.
  sum,
};

/// Computation with no communication in it, written forward only, and the exchange that follows.
struct Phase {
  std::function<Tensors(const Context&, const Tensors&)> compute;
  Exchange exchange = Exchange::none;
};

/// A slice of the model. It maps {hidden state} to {hidden state}, except that the embedding takes
/// nothing and the head returns {loss}.
using Unit = std::vector<Phase>;

// One file each.
Unit make_unit(const EmbeddingSpec& spec);
Unit make_unit(const AttentionSpec& spec);
Unit make_unit(const MlpSpec& spec);
Unit make_unit(const HeadSpec& spec);

}  // namespace shardwright
