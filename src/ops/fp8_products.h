#pragma once

#include <memory>

#include "ops/products.h"

namespace shardwright {

/// Products of bf16 factors that are first rounded to E4M3, as ops/fp8.h says, with a scale for
/// each row of the left one and each column of the right. Those come out of the sum over the
/// depth. The sum is rounded to bf16, as a GPU writes it, even on its way into an fp32 `out`.
///
/// Scales come from the factors at hand, so there is no state to save or to recompute.
class Fp8Products : public Products {
 public:
  void multiply(const Tensor& out, Result result, const Tensor& left,
                const Tensor& right) const final;

 private:
  /// Overwrites `out`, which is bf16. No dimension is empty.
  virtual void multiply_rounded(const Tensor& out, const Tensor& left,
                                const Tensor& right) const = 0;
};

/// For checking, on any device: `exact`, which must outlive the result, multiplies the rounded
/// factors as bf16.
std::unique_ptr<Products> emulate_fp8(const Products& exact);
/// A GPU's FP8 instructions. The factors are rounded by our own kernels, or by plain ATen.
std::unique_ptr<Products> make_cuda_fp8_products(bool fused_rounding);

}  // namespace shardwright
