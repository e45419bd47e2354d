#pragma once

#include <algorithm>

#include "planner/hardware.h"
#include "planner/shape.h"
#include "planner/software.h"

namespace shardwright {

/// The seconds that kernels take on one device.
class KernelTimes {
 public:
  KernelTimes(const Cluster& cluster, const Software& software, Precision precision)
      : element_bytes(precision == Precision::fp32 ? 4 : 2),
        cluster_(cluster),
        software_(software),
        precision_(precision) {}

  /// Of the type of activations, which attention and the head use under FP8 too.
  double plain_rate() const {
    return cluster_.sustained * cluster_.peak(std::min(precision_, Precision::bf16));
  }
  double layer_rate() const { return cluster_.sustained * cluster_.peak(precision_); }

  /// Kernels that only move memory.
  double stream(double bytes) const {
    return bytes / (cluster_.memory_gb_per_s * 1e9 * software_.memory_efficiency);
  }

  /// `count` products in one kernel, each giving `result` over `depth`. Small results leave the
  /// last wave of tiles part empty, and thin factors spend their time in memory.
  double product(MatrixSize result, double depth, double rate, double result_bytes,
                 double count = 1) const {
    const double results = count * result.elements();
    const double arithmetic =
        2 * depth * (results + std::min(results, cluster_.wave_elements)) / rate;
    const double bytes =
        count * (result.outputs + result.inputs) * depth * element_bytes + results * result_bytes;
    const double memory = bytes / (cluster_.memory_gb_per_s * 1e9);
    return std::max(arithmetic, memory) + std::min(arithmetic, memory) / 2;
  }

  const double element_bytes;

 private:
  const Cluster& cluster_;
  const Software& software_;
  Precision precision_;
};

}  // namespace shardwright
