#pragma once

#include <map>
#include <span>
#include <string>

#include "data/dataset.h"
#include "runtime/job.h"

// Jobs that measure a model without changing it. Each starts its own ranks.
namespace shardwright {

struct MeanLoss {
  double loss = 0;
  int64_t targets = 0;
};

MeanLoss evaluate(const Job& job, const Dataset& dataset);

struct GradientRun {
  double loss = 0;
  double gradient_norm = 0;
  /// Rank 0's calls and bytes, by "group.operation".
  std::map<std::string, std::pair<int64_t, int64_t>> traffic;
};

/// Writes the gradient of one step on `samples` into `files`, in full-tensor coordinates.
GradientRun write_gradients(const Job& job, std::span<const Sample> samples,
                            const TensorFiles& files);

/// How far F32 tensors are from references of their shapes, all taken together.
class Deviation {
 public:
  void add(const StoredTensor& values, const StoredTensor& reference);
  /// |values - references| / |references| in the Euclidean norm. It is infinite if either holds a
  /// value that is not finite.
  double relative() const;

 private:
  double difference_ = 0;
  double size_ = 0;
};

double relative_error(const StoredTensor& values, const StoredTensor& reference);

}  // namespace shardwright
