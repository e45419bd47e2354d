#include "train/optimizer.h"

namespace shardwright {
namespace {

// As torch.nn.utils.clip_grad_norm_.
at::Tensor clipping_scale(const at::Tensor& norm, double limit) {
  if (limit == 0) return norm.new_ones({}, at::kFloat);
  return norm.add(1e-6).reciprocal_().mul_(limit).clamp_max_(1).to(at::kFloat);
}

}  // namespace

AdamStep Optimizer::adam_step(WeightId id, double learning_rate) const {
  // Norms and biases do not decay.
  const TensorSpec& tensor = model_.tensors[model_.weights[id].segments.front().tensor];
  const double decay = tensor.form == TensorSpec::Form::vector ? 0 : settings_.weight_decay;
  return {updates_, learning_rate, settings_.beta1, settings_.beta2, settings_.epsilon, decay};
}

const Kernels::Moments& Optimizer::moments(WeightId id, const at::Tensor& values) {
  const auto [entry, is_new] = moments_.try_emplace(id);
  if (is_new) entry->second = {values.new_zeros(values.sizes()), values.new_zeros(values.sizes())};
  return entry->second;
}

void Optimizer::update(Weights& weights, const at::Tensor& gradient_norm, double learning_rate) {
  ++updates_;
  const at::Tensor scale = clipping_scale(gradient_norm, settings_.clip);
  for (auto& [id, weight] : weights) {
    if (settings_.name == "sgd") {
      // In two passes, since a fused multiply-add would round differently in a buffer's last
      // elements, and holders keep an element in different places.
      weight.master().sub_(weight.gradient().mul_(scale.mul(learning_rate)));
    } else {
      kernels_.adamw(weight.master(), moments(id, weight.master()), weight.gradient(), scale,
                     adam_step(id, learning_rate));
    }
    weight.release_gradient();
    weight.refresh();
  }
}

}  // namespace shardwright
