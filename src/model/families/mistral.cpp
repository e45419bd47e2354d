#include "model/families/llama.h"

namespace shardwright {

ModelSpec describe_mistral(const Config& config) {
  const auto window = read_layer_windows(config, read_sliding_window(config), 0);
  return describe_llama_variant(
      config, {.default_context_length = 131072, .default_kv_heads = 8, .window = window});
}

ModelSpec describe_mixtral(const Config& config) {
  std::optional<int64_t> window;
  if (config.has("sliding_window")) window = config.size("sliding_window");
  const Mixture mixture{.module = "block_sparse_moe",
                        .parts = {.gate = "w1", .up = "w3", .down = "w2"},
                        .experts = config.size("num_local_experts", config.size("num_experts", 8)),
                        .default_chosen = 2,
                        .neurons = config.size("intermediate_size")};
  ModelSpec model = describe_llama_variant(config, {.default_context_length = 131072,
                                                    .default_kv_heads = 8,
                                                    .default_theta = 1e6,
                                                    .default_epsilon = 1e-5,
                                                    .window = [window](int64_t) { return window; },
                                                    .mixture = mixture});
  model.config_has_jitter = config.number("router_jitter_noise", 0) > 0;
  return model;
}

}  // namespace shardwright
