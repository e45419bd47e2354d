#include "train/optimizer.h"

#include <algorithm>
#include <utility>

namespace shardwright {
namespace {

// As torch.nn.utils.clip_grad_norm_.
at::Tensor clipping_scale(const at::Tensor& norm, double limit) {
  if (limit == 0) return norm.new_ones({}, at::kFloat);
  return norm.add(1e-6).reciprocal_().mul_(limit).clamp_max_(1).to(at::kFloat);
}

}  // namespace

Optimizer::Optimizer(OptimizerSettings settings, const ModelSpec& model, Engine& engine)
    : settings_(std::move(settings)),
      model_(model),
      engine_(engine),
      parameters_(engine.parameters()),
      kernels_(engine.device().kernels()) {
  if (!has_state()) return;
  for (const auto& [id, buffer] : parameters_.shard().buffers) {
    const at::Tensor& values = parameters_.values(id);
    moments_[id] = {values.new_zeros(values.sizes()), values.new_zeros(values.sizes())};
  }
}

AdamStep Optimizer::adam_step(WeightId id, double learning_rate) const {
  const double decay = model_.is_matrix(id) ? settings_.weight_decay : 0;
  return {updates_ + 1, learning_rate, settings_.beta1, settings_.beta2, settings_.epsilon, decay};
}

// What AdamW would add to the values at a rate of 1. It advances `moments`.
at::Tensor Optimizer::lamb_direction(WeightId id, const Kernels::Moments& moments,
                                     const at::Tensor& gradient, const at::Tensor& scale) const {
  AdamStep step = adam_step(id, 1);
  at::Tensor direction = parameters_.values(id).mul(-std::exchange(step.weight_decay, 0));
  kernels_.adamw(direction, moments, gradient, scale, step);
  return direction;
}

// |values| / |direction| for each whole tensor, however it is split; 1 if either is zero. It works
// on copies, so that nothing lasting changes before every rank has answered.
at::Tensor Optimizer::trust_ratios(const at::Tensor& gradient_norm) {
  if (settings_.name != "lamb") return gradient_norm.new_empty({0});
  const at::Tensor scale = clipping_scale(gradient_norm, settings_.clip);
  const at::Tensor squares = scale.new_zeros({2, std::ssize(model_.tensors)}, at::kDouble);
  for (const auto& [id, buffer] : parameters_.shard().buffers) {
    const auto cells = parameters_.shard().cells_of(id);
    if (std::ranges::none_of(cells, &Cell::owned)) continue;
    const auto& [first, second] = moments_.at(id);
    const at::Tensor direction = lamb_direction(id, {first.clone(), second.clone()},
                                                parameters_.gradient(id).clone(), scale);
    for (const Cell& cell : cells) {
      if (!cell.owned) continue;
      squares[0][cell.tensor].add_(kernels_.sum_of_squares(parameters_.values(cell)));
      squares[1][cell.tensor].add_(kernels_.sum_of_squares(Parameters::cell_of(direction, cell)));
    }
  }
  engine_.generation().everyone().all_reduce(squares)->wait();
  return squares[0].div(squares[1]).sqrt_().masked_fill_(squares.eq(0).any(0), 1);
}

// LAMB (arXiv 1904.00962): every tensor moves by the same fraction of its own norm.
void Optimizer::update_by_lamb(const at::Tensor& scale, const at::Tensor& rates) {
  for (const auto& [id, buffer] : parameters_.shard().buffers) {
    const at::Tensor direction =
        lamb_direction(id, moments_.at(id), parameters_.gradient(id), scale);
    for (const Cell& cell : parameters_.shard().cells_of(id)) {
      parameters_.values(cell).add_(Parameters::cell_of(direction, cell).mul_(rates[cell.tensor]));
    }
    parameters_.mark_updated(id);
  }
}

// Products and sums are separate passes here. A fused multiply-add would round differently in a
// buffer's last elements, and holders keep an element in different places.
void Optimizer::update(const at::Tensor& gradient_norm, const at::Tensor& ratios,
                       double learning_rate) {
  const at::Tensor scale = clipping_scale(gradient_norm, settings_.clip);
  if (settings_.name == "lamb") {
    update_by_lamb(scale, ratios.mul(learning_rate).to(at::kFloat));
  } else {
    for (const auto& [id, buffer] : parameters_.shard().buffers) {
      if (settings_.name == "sgd") {
        parameters_.values(id).sub_(parameters_.gradient(id).mul_(scale.mul(learning_rate)));
      } else {
        kernels_.adamw(parameters_.values(id), moments_.at(id), parameters_.gradient(id), scale,
                       adam_step(id, learning_rate));
      }
      parameters_.mark_updated(id);
    }
  }
  ++updates_;
}

Tensors Optimizer::state_of(const Cell& cell) const {
  if (!has_state()) return {};
  const auto& [first, second] = moments_.at(cell.weight);
  return {Parameters::cell_of(first, cell), Parameters::cell_of(second, cell)};
}

}  // namespace shardwright
