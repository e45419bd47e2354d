#pragma once

#include <array>
#include <numeric>
#include <string_view>

#include "layout/layout.h"
#include "planner/hardware.h"
#include "planner/shape.h"
#include "planner/software.h"

namespace shardwright {

/// A training job, but for its layout.
struct Problem {
  Shape shape;
  Cluster cluster;
  Software software;
  int ranks = 1;
  int64_t sequence_length = 1;
  int64_t global_batch = 1;
  Precision precision = Precision::bf16;
  double moment_bytes =
      8;  ///< The optimizer's, for each parameter: 8 for AdamW and LAMB, 0 for SGD.

  double tokens() const { return static_cast<double>(sequence_length) * global_batch; }
};

/// One way to run it.
struct Candidate {
  Strategy strategy;
  int64_t micro_batch = 1;  ///< Or 0 in a layout for serving, which has none.
  /// Under full recomputation, the share of it that is really done. Only other stacks can do part.
  double recomputed = 1;
};

/// An amount, by what it goes to.
template <typename Part, size_t kCount>
struct Breakdown {
  std::array<double, kCount> parts{};

  double& operator[](Part part) { return parts[static_cast<size_t>(part)]; }
  double operator[](Part part) const { return parts[static_cast<size_t>(part)]; }
  double total() const { return std::reduce(parts.begin(), parts.end()); }
  void add(const Breakdown& other, double times) {
    for (size_t index = 0; index < kCount; ++index) parts[index] += times * other.parts[index];
  }
};

/// Communication counts only for what computation does not hide.
enum class TimePart {
  compute,
  recompute,
  tensor,
  context,
  experts,
  transfers,
  idle,
  data,
  optimizer
};
constexpr std::array<std::string_view, 9> kTimeParts = {"compute", "recompute", "tensor",
                                                        "context", "experts",   "transfers",
                                                        "idle",    "data",      "optimizer"};
using Seconds = Breakdown<TimePart, kTimeParts.size()>;

enum class MemoryPart { weights, gradients, optimizer, activations, buffers };
constexpr std::array<std::string_view, 5> kMemoryParts = {"weights", "gradients", "optimizer",
                                                          "activations", "buffers"};
using Bytes = Breakdown<MemoryPart, kMemoryParts.size()>;

}  // namespace shardwright
