#pragma once

#include <functional>

#include "gpu/gpu.h"
#include "ops/kernels.h"

namespace shardwright::cuda {

/// Runs one of our own kernels: on the GPU, or in tests on a CPU's threads.
using Launcher = std::function<void(const KernelCall&)>;

std::unique_ptr<Kernels> make_kernels(Launcher launch);

}  // namespace shardwright::cuda
