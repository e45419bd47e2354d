#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/range.h"

// The plain arguments of kernels, which the forms that use no LibTorch share.
namespace shardwright {

enum class Result { overwrite, accumulate };

struct NormForm {
  float epsilon = 0;
  bool centred = false;
};

/// Causal attention over packed documents. A row of `qkv` is the query heads, then the key heads,
/// then the value heads.
struct AttentionForm {
  std::vector<Range> documents;  ///< Runs of rows; they attend only within themselves.
  /// For each query head, the KV head that it reads. On a shard the groups may be unequal.
  std::vector<int64_t> kv_head_of;
  int64_t head_size = 0;
  float scale = 1;
  int64_t window = std::numeric_limits<int32_t>::max();

  int64_t heads() const { return std::ssize(kv_head_of); }
  int64_t kv_heads() const { return kv_head_of.back() + 1; }
};

struct AdamStep {
  int64_t number = 1;
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
};

/// The factors of an AdamW update, worked out in double precision: in single, 1 - 0.999 is off by a
/// part in 10^5.
struct AdamFactors {
  explicit AdamFactors(const AdamStep& step)
      : beta1(step.beta1),
        beta2(step.beta2),
        rest1(1 - step.beta1),
        rest2(1 - step.beta2),
        rate(step.learning_rate / (1 - std::pow(step.beta1, step.number))),
        second_scale(1 / std::sqrt(1 - std::pow(step.beta2, step.number))),
        epsilon(step.epsilon),
        weight_scale(1 - step.learning_rate * step.weight_decay) {}

  float beta1, beta2;
  float rest1, rest2;
  float rate;          ///< The learning rate over the first moment's bias correction.
  float second_scale;  ///< One over the root of the second moment's.
  float epsilon;
  float weight_scale;  ///< What weight decay leaves of a weight.
};

}  // namespace shardwright
