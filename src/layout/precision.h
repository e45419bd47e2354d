#pragma once

#include <array>
#include <cstddef>

namespace shardwright {

/// The type of activations and of matrix products. Weights, gradients and optimizer state are fp32.
enum class Precision {
  fp32,
  bf16,
  fp8,  ///< As bf16, but the layers between the embedding and the head multiply in E4M3.
};

inline const char* name_of(Precision precision) {
  return std::array{"fp32", "bf16", "fp8"}[static_cast<size_t>(precision)];
}

}  // namespace shardwright
