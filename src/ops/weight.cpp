#include "ops/weight.h"

namespace shardwright {

void Weight::refresh() {
  if (!values_.defined()) {
    values_ = master_.to(type_);
  } else if (!values_.is_same(master_)) {
    values_.copy_(master_);
  }
}

const at::Tensor& Weight::gradient() {
  if (!gradient_.defined()) gradient_ = master_.new_zeros(master_.sizes());
  return gradient_;
}

void Weight::add_product_gradient(const Kernels& kernels, const at::Tensor& output_gradient,
                                  const at::Tensor& inputs) {
  const Result result = gradient_.defined() ? Result::accumulate : Result::overwrite;
  if (!gradient_.defined()) gradient_ = master_.new_empty(master_.sizes());
  kernels.multiply(gradient_, result, output_gradient.t(), inputs);
}

}  // namespace shardwright
