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

/// `hidden + rest(first(norm(hidden)))`, split as Megatron-LM splits it. `first` is column-parallel
/// and `rest` ends with a row-parallel projection, so it returns a partial sum, and the unit costs
/// one all-reduce in each direction. That last projection's bias is added after the sum.
Unit residual_unit(const NormSpec& norm, const LinearSpec& first,
                   std::function<at::Tensor(const Context&, const at::Tensor&)> rest,
                   std::optional<WeightId> output_bias);

}  // namespace shardwright
