#pragma once

#include "layers/context.h"

namespace shardwright {

/// Dropout on rows of the hidden state's shape, at the batch's rate. The mask is a hash of the
/// token's key, the channel, and `source`: the weight that made the rows, which names the place in
/// the model. So it is the same however tokens and layers are spread over ranks.
at::Tensor dropout(const Context& context, const at::Tensor& input, WeightId source);

}  // namespace shardwright
