#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernel_types.h"

namespace shardwright {

/// The arithmetic of every op. This class is the portable form: plain ATen,
/// for any device, and the reference for the others. A tuned form overrides what it does better.
///
/// Activations are contiguous [rows, width]. Nothing here knows of autograd or of other ranks.
class Kernels {
 public:
  using Tensor = at::Tensor;
  virtual ~Kernels() = default;

  /// `left` times `right`, either of which may be a transposed view.
  virtual void multiply(const Tensor& out, Result result, const Tensor& left,
                        const Tensor& right) const;
  Tensor product(const Tensor& left, const Tensor& right) const;

  struct NormGradients {
    Tensor input;
    Tensor scale;
  };
  virtual Tensor normalize(const Tensor& input, const Tensor& scale, NormForm form) const;
  virtual NormGradients normalize_backward(const Tensor& gradient, const Tensor& input,
                                           const Tensor& scale, NormForm form) const;

  /// A row of `input` is the gates and then the values; the result is half as wide.
  virtual Tensor swiglu(const Tensor& input) const;
  virtual Tensor swiglu_backward(const Tensor& gradient, const Tensor& input) const;
  virtual Tensor gelu(const Tensor& input) const;
  virtual Tensor gelu_backward(const Tensor& gradient, const Tensor& input) const;

  /// Turns the first `heads` heads of each row in place, pairing channel i with i + half a head.
  /// `cosines` and `sines` are [rows, half a head]. Its adjoint is itself with the sines negated.
  virtual void rotate(const Tensor& rows, int64_t heads, const Tensor& cosines,
                      const Tensor& sines) const;

  struct Attended {
    Tensor output;
    Tensor log_sum_exp;  ///< [heads, rows]
  };
  virtual Attended attend(const Tensor& qkv, const AttentionForm& form) const;
  virtual Tensor attend_backward(const Tensor& gradient, const Tensor& qkv,
                                 const Attended& attended, const AttentionForm& form) const;

  struct RowTotals {
    Tensor maximum;
    Tensor sum;
  };
  /// Overwrites each row with exp(row - its maximum), and returns the maxima and the new sums.
  virtual RowTotals exponentiate(const Tensor& logits) const;

  /// A scalar in double precision.
  virtual Tensor sum_of_squares(const Tensor& values) const;

  struct Moments {
    Tensor first;
    Tensor second;
  };
  /// Updates `values` and `moments` from `gradient` times the scalar `gradient_scale`.
  virtual void adamw(const Tensor& values, const Moments& moments, const Tensor& gradient,
                     const Tensor& gradient_scale, const AdamStep& step) const;
};

const Kernels& portable_kernels();
/// Highway's, for the best instructions that this processor has.
const Kernels& tuned_cpu_kernels();

}  // namespace shardwright
