#pragma once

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

/// One AdamW update, with the bias corrections of its step folded in.
struct AdamStep {
  float beta1 = 0;
  float beta2 = 0;
  float rate = 0;          ///< The learning rate over the first moment's correction.
  float second_scale = 0;  ///< One over the root of the second moment's correction.
  float epsilon = 0;
  float weight_scale = 1;  ///< What weight decay leaves of a weight.
  // 1 - beta, taken in double precision: in single, 1 - 0.999 is off by a part in 10^5.
  float rest1 = 0;
  float rest2 = 0;
};

}  // namespace shardwright
