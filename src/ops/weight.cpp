#include "ops/weight.h"

namespace shardwright {

const at::Tensor& Weight::gradient() {
  if (!gradient_.defined()) gradient_ = values_.new_zeros(values_.sizes());
  return gradient_;
}

void Weight::add_product_gradient(const Kernels& kernels, const at::Tensor& output_gradient,
                                  const at::Tensor& inputs) {
  const Result result = gradient_.defined() ? Result::accumulate : Result::overwrite;
  if (!gradient_.defined()) gradient_ = values_.new_empty(values_.sizes());
  kernels.multiply(gradient_, result, output_gradient.t(), inputs);
}

}  // namespace shardwright
