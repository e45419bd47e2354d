#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace shardwright {

/// A rank's buffer for one WeightSpec. No weight enters autograd: an op looks its values up at each
/// use, and adds to its gradient in place.
///
/// The gradient exists only from the first addition of a step until the update. It grows while
/// backward frees activations, so the two share memory.
class Weight {
 public:
  /// `master` is fp32 [rows, columns]; a vector is one column. Ops compute in `type`.
  Weight(at::Tensor master, at::ScalarType type) : master_(std::move(master)), type_(type) {}

  /// What loading and the optimizer write. Call `refresh` afterwards.
  const at::Tensor& master() const { return master_; }
  void refresh();
  /// What ops read: the master itself, or its copy in a narrower type.
  const at::Tensor& values() const { return values_; }
  /// Always fp32. Zeros, if nothing has been added.
  const at::Tensor& gradient();

  void add_gradient(const at::Tensor& gradient) {
    this->gradient().add_(gradient.view_as(master_));
  }
  /// Adds the gradient of `outputs = inputs * values^T`.
  void add_product_gradient(const Kernels& kernels, const at::Tensor& output_gradient,
                            const at::Tensor& inputs);
  void release_gradient() { gradient_.reset(); }

 private:
  at::Tensor master_;
  at::ScalarType type_;
  at::Tensor values_;
  at::Tensor gradient_;
};

}  // namespace shardwright
