#pragma once

#include "ops/cuda/cuda_kernels.h"
#include "ops/fp8.h"

// The host's side of fp8.cu.
namespace shardwright::cuda {

/// `round_to_fp8` of bf16 rows, which may be a transposed view. The values are as FP8 instructions
/// take them: contiguous, with each row padded with zeros to a multiple of 16.
Fp8Rows round_fused(const Launcher& launch, const at::Tensor& rows);

}  // namespace shardwright::cuda
