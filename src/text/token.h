#pragma once

#include <cstdint>

namespace shardwright {

using TokenId = int32_t;

}  // namespace shardwright
