#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernel_types.h"

namespace shardwright {

/// Flash attention wants equal KV groups, and heads whose size is a multiple of 8. This recasts any
/// shard's heads in that form: it repeats KV heads if their groups are unequal, and pads heads with
/// zeros. For heads that are already regular, everything it returns is a view.
class RegularHeads {
 public:
  RegularHeads(const AttentionForm& form, at::Device device);

  /// Each is [tokens, heads, padded size].
  struct Parts {
    at::Tensor queries;
    at::Tensor keys;
    at::Tensor values;
  };
  Parts split(const at::Tensor& qkv) const;
  /// The adjoint of `split`: the gradient of `qkv`.
  at::Tensor join(const Parts& gradients) const;

  /// [tokens, heads * size] to [tokens, heads, padded size], and back.
  at::Tensor padded(const at::Tensor& rows) const;
  at::Tensor unpadded(const at::Tensor& heads) const;

 private:
  const AttentionForm& form_;
  at::Tensor kv_head_of_;  // Undefined if the groups are equal.
};

}  // namespace shardwright
