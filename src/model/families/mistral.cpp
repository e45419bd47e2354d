#include "model/families/llama.h"

namespace shardwright {

ModelSpec describe_mistral(const Config& config) {
  const auto window = read_sliding_window(config);
  return describe_llama_variant(config, {.default_context_length = 131072,
                                         .default_kv_heads = 8,
                                         .window = [=](int64_t) { return window; }});
}

}  // namespace shardwright
