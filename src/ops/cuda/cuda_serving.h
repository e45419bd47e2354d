#pragma once

#include <functional>

#include "gpu/gpu.h"
#include "ops/kernels.h"

// The host's side of serving.cu. See the Kernels of the same names.
namespace shardwright::cuda {

using Launcher = std::function<void(const KernelCall&)>;

/// `kernels` multiplies many tokens, in bf16.
at::Tensor project(const Launcher& launch, const Kernels& kernels, const at::Tensor& input,
                   const PackedMatrix& weight);
at::Tensor attend_paged(const Launcher& launch, const at::Tensor& qkv, const AttentionForm& form,
                        const at::Tensor& cache, const PageTables& tables);

}  // namespace shardwright::cuda
