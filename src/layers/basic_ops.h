#pragma once

#include "layers/unit.h"

// The differentiable ops that several kinds of unit share.
namespace shardwright {

/// `input` times the transposed weight. If `remake_input` is given, the input is not kept for
/// backward but computed again.
at::Tensor project(const Context& context, const at::Tensor& input, WeightId weight,
                   std::function<at::Tensor()> remake_input = {});

/// Adds the bias, if there is one, in place: nothing else may use `input`.
at::Tensor add_bias(const Context& context, const at::Tensor& input, std::optional<WeightId> bias);

at::Tensor normalize(const Context& context, const at::Tensor& input, const NormSpec& norm);

/// `hidden + branch(norm(hidden))`, split as Megatron-LM splits it. `branch` starts with a
/// column-parallel projection and ends with a row-parallel one, so it returns a partial sum, and
/// the unit costs one all-reduce in each direction. The last projection's bias is added after the
/// sum.
Unit residual_unit(const NormSpec& norm,
                   std::function<at::Tensor(const Context&, const at::Tensor&)> branch,
                   std::optional<WeightId> output_bias);

}  // namespace shardwright
