#pragma once

#include <c10/core/TensorOptions.h>

#include <memory>

#include "comm/generation.h"
#include "ops/kernels.h"
#include "runtime/job.h"

namespace shardwright {

/// Everything in which a rank on a GPU differs from one on a CPU.
class RankDevice {
 public:
  /// Takes this rank's cores or GPU. Call it before the first tensor.
  RankDevice(const Job& job, const RankSeat& seat);

  /// The device and type of activations, and of the weights that ops read.
  c10::TensorOptions options() const { return options_; }
  const Kernels& kernels() const { return *kernels_; }
  const Products& products() const { return fp8_products_ ? *fp8_products_ : *kernels_; }
  Connection connection(const RankSeat& seat) const;

  /// Throws Failure if two ranks that should each have a GPU have the same one.
  void check_is_own(Generation& generation) const;
  /// The most that tensors have taken of the GPU; on a CPU, the process's peak resident size.
  int64_t peak_bytes() const;

 private:
  const Job& job_;
  c10::TensorOptions options_;
  std::unique_ptr<Kernels> kernels_;
  std::unique_ptr<Products> fp8_products_;  // Only under that precision.
};

/// Runs `body`, and turns LibTorch's errors into the kinds that a launcher tells apart.
void with_plain_errors(const std::function<void()>& body);

}  // namespace shardwright
