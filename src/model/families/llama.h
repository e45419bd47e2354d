#pragma once

#include <functional>
#include <optional>

#include "model/families/families.h"
#include "model/model_builder.h"

namespace shardwright {

/// Experts in place of some or all of the MLPs.
struct Mixture {
  std::string module;
  ModelBuilder::ExpertParts parts;
  int64_t experts = 0;
  int64_t default_chosen = 0;
  int64_t neurons = 0;
  bool normalizes_gates = true;
  std::function<bool(int64_t layer)> is_in = [](int64_t) { return true; };
};

/// The ways in which the families descended from Llama differ from it.
struct LlamaVariant {
  // What transformers assumes where the config is silent.
  int64_t default_context_length = 2048;
  std::optional<int64_t> default_kv_heads;
  std::optional<int64_t> default_head_size;
  double default_theta = 10000;
  double default_epsilon = 1e-6;

  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  using Windows = std::function<std::optional<int64_t>(int64_t layer)>;
  Windows window = [](int64_t) { return std::nullopt; };
  std::optional<Mixture> mixture;
};

ModelSpec describe_llama_variant(const Config& config, const LlamaVariant& variant);

/// Gives `window` to the layers that "layer_types" marks as sliding, or, if that is absent, to all
/// but the first `full_layers`.
LlamaVariant::Windows read_layer_windows(const Config& config, std::optional<int64_t> window,
                                         int64_t full_layers);

/// "sliding_window", where an absent field means 4096 and null means none.
std::optional<int64_t> read_sliding_window(const Config& config);

}  // namespace shardwright
