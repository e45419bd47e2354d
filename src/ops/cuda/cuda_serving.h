#pragma once

#include "ops/cuda/cuda_kernels.h"

// The host's side of packed_product.cu and paged_attention.cu. See the Kernels of the same names.
namespace shardwright::cuda {

/// `kernels` multiplies many tokens, in bf16.
at::Tensor project(const Launcher& launch, const Kernels& kernels, const at::Tensor& input,
                   const PackedMatrix& weight);
at::Tensor attend_paged(const Launcher& launch, const at::Tensor& qkv, const AttentionForm& form,
                        const at::Tensor& cache, const PageTables& tables);

}  // namespace shardwright::cuda
