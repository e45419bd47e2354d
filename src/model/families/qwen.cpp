#include "model/families/llama.h"

namespace shardwright {
namespace {

// Qwen gives a window even when it is switched off, and applies it only to its later layers.
LlamaVariant qwen_variant(const Config& config) {
  if (config.flag("use_mrope", false)) config.refuse("use_mrope", "only text models are supported");
  std::optional<int64_t> window = read_sliding_window(config);
  if (!config.flag("use_sliding_window", false)) window.reset();
  const int64_t full_layers = config.integer("max_window_layers", 28);
  return {.default_context_length = 32768,
          .default_kv_heads = 32,
          .window = read_layer_windows(config, window, full_layers)};
}

}  // namespace

ModelSpec describe_qwen2(const Config& config) {
  LlamaVariant variant = qwen_variant(config);
  variant.qkv_bias = true;
  return describe_llama_variant(config, variant);
}

ModelSpec describe_qwen3(const Config& config) {
  LlamaVariant variant = qwen_variant(config);
  variant.default_head_size = 128;
  variant.qkv_bias = variant.output_bias = config.flag("attention_bias", false);
  variant.query_key_norm = true;
  return describe_llama_variant(config, variant);
}

}  // namespace shardwright
