#pragma once

#include "layers/context.h"

// Differentiable attention for a rank that has one stripe of the tokens. `qkv` and the result have
// the stripe's rows, and `form` describes the whole microbatch.
namespace shardwright {

/// Keys and values pass round the ring while the last ones are used. A rank never holds more than
/// three stripes of them.
at::Tensor attend_round_ring(const Context& context, const at::Tensor& qkv,
                             const AttentionForm& form);

/// Each rank attends over all the tokens, for some of the heads. Ranks beyond the number of heads
/// have none.
at::Tensor attend_by_heads(const Context& context, const at::Tensor& qkv,
                           const AttentionForm& form);

}  // namespace shardwright
