#include "ops/weight.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace shardwright {

const at::Tensor& Weight::gradient() {
  if (!gradient_.defined()) gradient_ = at::zeros(shape_, device_);
  return gradient_;
}

Result Weight::ready_gradient() {
  if (gradient_.defined()) return Result::accumulate;
  gradient_ = at::empty(shape_, device_);
  return Result::overwrite;
}

void Weight::add_product_gradient(const Products& products, const at::Tensor& output_gradient,
                                  const at::Tensor& inputs) {
  if (inputs.size(0) == 0) return;
  const Result result = ready_gradient();
  products.multiply(gradient_, result, output_gradient.t(), inputs);
}

void Weight::add_product_gradient(const Products& products, const at::Tensor& output_gradient,
                                  const at::Tensor& inputs, const RowGroups& groups) {
  if (inputs.size(0) == 0) return;
  const Result result = ready_gradient();
  products.multiply_within_groups(gradient_.unflatten(0, {std::ssize(groups.rows), -1}), result,
                                  output_gradient, inputs, groups);
}

at::Tensor Weight::take_gradient() {
  gradient();
  return std::exchange(gradient_, {});
}

}  // namespace shardwright
