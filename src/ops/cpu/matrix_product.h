#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernel_types.h"

namespace shardwright {

/// As Kernels::multiply. An element's rounding depends on the depth alone, not on the thread count.
void multiply_in_tiles(const at::Tensor& out, Result result, const at::Tensor& left,
                       const at::Tensor& right);

/// True on AMD processors, where it was measured to beat LibTorch's BLAS (MKL).
bool own_product_is_faster();

}  // namespace shardwright
