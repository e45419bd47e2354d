#pragma once

#include "model/config.h"
#include "model/model_spec.h"

namespace shardwright {

/// Reads the RoPE fields of either generation of config: plain, linear, llama3 and yarn.
RotarySpec read_rotary(const Config& config, int64_t head_size, int64_t context_length,
                       double default_theta);

}  // namespace shardwright
