#pragma once

#include "layers/basic_ops.h"

namespace shardwright {

/// `last(core(prepare(first(norm(hidden)))))`: the shape of both attention and the MLP.
struct Branch {
  NormSpec norm;
  LinearSpec first;
  Op prepare;  ///< Optional. It may change its input in place, which `core` may not.
  Op core;
  /// The least setting under which the core's output is made again in backward rather than kept.
  Recompute recompute_core_from = Recompute::none;
  LinearSpec last;
};

/// `hidden + dropout(branch(hidden))`, split as Megatron-LM splits it. The first projection is
/// column-parallel and the last row-parallel, so the unit costs one sum over tensor ranks in each
/// direction.
Unit residual_unit(const Branch& branch);

}  // namespace shardwright
