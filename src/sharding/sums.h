#pragma once

#include <c10/core/ScalarType.h>

namespace shardwright::sharding {

/// The type in which products are taken, summed and sent as partial sums. A bf16 result is thus
/// rounded once, however many ranks or panels its sum is split into.
inline at::ScalarType sum_type(at::ScalarType type) {
  return type == at::kBFloat16 ? at::kFloat : type;
}

}  // namespace shardwright::sharding
