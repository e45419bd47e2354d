#include "ops/weight.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace shardwright {

const at::Tensor& Weight::gradient() {
  if (!gradient_.defined()) gradient_ = at::zeros(shape_, device_);
  return gradient_;
}

void Weight::add_product_gradient(const Products& products, const at::Tensor& output_gradient,
                                  const at::Tensor& inputs) {
  const Result result = gradient_.defined() ? Result::accumulate : Result::overwrite;
  if (!gradient_.defined()) gradient_ = at::empty(shape_, device_);
  products.multiply(gradient_, result, output_gradient.t(), inputs);
}

at::Tensor Weight::take_gradient() {
  gradient();
  return std::exchange(gradient_, {});
}

}  // namespace shardwright
