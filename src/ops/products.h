#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "ops/kernel_types.h"

namespace shardwright {

/// Consecutive runs that tile a matrix's rows, one for each expert. Any of them may be empty.
struct RowGroups {
  std::vector<Range> rows;
  at::Tensor ends;  ///< Each run's end, as int32 on the matrix's device.
};

/// Matrix products, apart from the other kernels so that a precision can replace them alone. This
/// class is the portable form.
class Products {
 public:
  using Tensor = at::Tensor;
  virtual ~Products() = default;

  /// `left` times `right`, either of which may be a transposed view. `out` has their type, or is
  /// fp32.
  virtual void multiply(const Tensor& out, Result result, const Tensor& left,
                        const Tensor& right) const;
  Tensor product(const Tensor& left, const Tensor& right) const;

  /// Each group of `left`'s rows times its own matrix of `stack`, which is [groups, depth, width]
  /// and may be a transposed view.
  virtual Tensor grouped_product(const Tensor& left, const Tensor& stack,
                                 const RowGroups& groups) const;
  /// For each group, its rows of `left`, transposed, times its rows of `right`. `out` is fp32, with
  /// a matrix for each group.
  virtual void multiply_within_groups(const Tensor& out, Result result, const Tensor& left,
                                      const Tensor& right, const RowGroups& groups) const;
};

}  // namespace shardwright
