#include "ops/weight.h"

namespace shardwright {

const at::Tensor& Weight::gradient() {
  if (!gradient_.defined()) gradient_ = values_.new_zeros(values_.sizes());
  return gradient_;
}

void Weight::add_product_gradient(const at::Tensor& output_gradient, const at::Tensor& inputs) {
  if (gradient_.defined()) {
    gradient_.addmm_(output_gradient.t(), inputs);
  } else {
    gradient_ = output_gradient.t().mm(inputs);
  }
}

}  // namespace shardwright
