#include "model/families/llama.h"

namespace shardwright {
namespace {

// Qwen gives a window even when it is switched off.
std::optional<int64_t> read_qwen_window(const Config& config) {
  const std::optional<int64_t> window = read_sliding_window(config);
  return config.flag("use_sliding_window", false) ? window : std::nullopt;
}

Mixture read_qwen_mixture(const Config& config) {
  const int64_t step = config.size("decoder_sparse_step", 1);
  return {.module = "mlp",
          .parts = {.gate = "gate_proj", .up = "up_proj", .down = "down_proj"},
          .experts = config.size("num_experts", config.size("num_local_experts", 128)),
          .default_chosen = 8,
          .neurons = config.size("moe_intermediate_size", 768),
          .normalizes_gates = config.flag("norm_topk_prob", false),
          .is_in = [step, dense = config.integers("mlp_only_layers")](int64_t layer) {
            return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
          }};
}

// The dense models apply the window only to their later layers.
LlamaVariant qwen_variant(const Config& config) {
  if (config.flag("use_mrope", false)) config.refuse("use_mrope", "only text models are supported");
  const int64_t full_layers = config.integer("max_window_layers", 28);
  return {.default_context_length = 32768,
          .default_kv_heads = 32,
          .window = read_layer_windows(config, read_qwen_window(config), full_layers)};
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

ModelSpec describe_qwen3_moe(const Config& config) {
  config.ignore({"max_window_layers"});
  const bool bias = config.flag("attention_bias", false);
  return describe_llama_variant(
      config, {.default_context_length = 32768,
               .default_kv_heads = 4,
               .qkv_bias = bias,
               .output_bias = bias,
               .query_key_norm = true,
               .window = [window = read_qwen_window(config)](int64_t) { return window; },
               .mixture = read_qwen_mixture(config)});
}

}  // namespace shardwright
