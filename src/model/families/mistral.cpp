#include "model/families/llama.h"

namespace shardwright {

ModelSpec describe_mistral(const Config& config) {
  const auto window = read_layer_windows(config, read_sliding_window(config), 0);
  return describe_llama_variant(
      config, {.default_context_length = 131072, .default_kv_heads = 8, .window = window});
}

}  // namespace shardwright
