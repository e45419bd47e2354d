#include "layers/basic_ops.h"

namespace shardwright {

using at::Tensor;

namespace {

// What `normalize` computes, as a function to call outside autograd.
std::function<Tensor()> norm_of(const Context& context, const Tensor& rows, const NormSpec& norm) {
  return [&kernels = context.kernels, &weights = context.weights, rows, norm] {
    const auto vector = [&](WeightId id) { return weights.at(id).values().view(-1); };
    Tensor scaled = kernels.normalize(rows, vector(norm.scale), {norm.epsilon, norm.centred});
    if (norm.shift) scaled.add_(vector(*norm.shift));
    return scaled;
  };
}

}  // namespace

Tensor project(const Context& context, const Tensor& input, WeightId weight,
               std::function<Tensor()> remake_input) {
  const Kernels& kernels = context.kernels;
  Weight& matrix = context.weight(weight);
  const Tensor rows = input.detach();
  if (!remake_input) remake_input = [rows]() -> const Tensor& { return rows; };
  return record(input, kernels.product(rows, matrix.values().t()),
                [&kernels, &matrix, get_input = std::move(remake_input)](const Tensor& gradient) {
                  matrix.add_product_gradient(kernels, gradient, get_input());
                  return kernels.product(gradient, matrix.values());
                });
}

Tensor add_bias(const Context& context, const Tensor& input, std::optional<WeightId> bias) {
  if (!bias) return input;
  Weight& vector = context.weight(*bias);
  return record(input, input.detach().add_(vector.values().view(-1)),
                [&vector](const Tensor& gradient) {
                  vector.add_gradient(gradient.sum(0, /*keepdim=*/false, at::kFloat));
                  return gradient;
                });
}

Tensor normalize(const Context& context, const Tensor& input, const NormSpec& norm) {
  const Kernels& kernels = context.kernels;
  Weight& scale = context.weight(norm.scale);
  const NormForm form{norm.epsilon, norm.centred};
  const Tensor rows = input.detach();
  const Tensor scaled = record(input, kernels.normalize(rows, scale.values().view(-1), form),
                               [&kernels, &scale, rows, form](const Tensor& gradient) {
                                 auto result = kernels.normalize_backward(
                                     gradient, rows, scale.values().view(-1), form);
                                 scale.add_gradient(result.scale);
                                 return std::move(result.input);
                               });
  return add_bias(context, scaled, norm.shift);
}

Unit residual_unit(const NormSpec& norm, const LinearSpec& first,
                   std::function<Tensor(const Context&, const Tensor&)> rest,
                   std::optional<WeightId> output_bias) {
  // The hidden state rides along as the first tensor; exchanges touch only the last.
  const auto enter = [norm](const Context& context, const Tensors& in) {
    return Tensors{in[0], normalize(context, in[0], norm)};
  };
  const auto work = [norm, first, rest = std::move(rest)](const Context& context,
                                                          const Tensors& in) {
    // The norm keeps its input for its own backward, so its output is made again rather than kept.
    const Tensor projected =
        project(context, in[1], first.weight, norm_of(context, in[0].detach(), norm));
    return Tensors{in[0], rest(context, add_bias(context, projected, first.bias))};
  };
  const auto join = [output_bias](const Context& context, const Tensors& in) {
    return Tensors{in[0].add(add_bias(context, in[1], output_bias))};
  };
  return {{enter, Exchange::fan_out}, {work, Exchange::sum}, {join}};
}

}  // namespace shardwright
