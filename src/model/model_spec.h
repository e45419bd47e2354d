#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/range.h"

namespace shardwright {

/// A parameter under its Hugging Face name. The engine sees every one as a matrix of
/// [outputs, inputs]; `form` says how a file stores that.
struct TensorSpec {
  enum class Form { matrix, transposed, vector };  // A vector is one column.

  std::string name;
  int64_t rows = 0;
  int64_t columns = 1;
  Form form = Form::matrix;
  float initial_mean = 0;
  float initial_deviation = 0;

  int64_t elements() const { return rows * columns; }
  std::vector<int64_t> stored_shape() const;
};

/// One dimension of a weight, and which ranks cut it.
struct Dimension {
  enum class Axis {
    none,
    tensor,
    columns,  ///< The second axis of 2-D tensor parallelism, which cuts the hidden state.
    expert_tensor,
  };

  int64_t items = 1;    ///< What is dealt out to the ranks: heads, neurons or tokens.
  int64_t width = 1;    ///< Elements that stay together, such as one head's.
  int64_t sharing = 1;  ///< Items that use the same elements, as query heads do a KV head.
  Axis axis = Axis::none;

  static Dimension whole(int64_t size) { return {.items = size}; }
  static Dimension cut(int64_t items, int64_t width = 1, int64_t sharing = 1) {
    return {items, width, sharing, Axis::tensor};
  }

  int64_t size() const { return items / sharing * width; }
  /// The elements that a rank needs if it is dealt `mine`. With sharing, neighbours may overlap.
  Range share(Range mine) const;
};

/// What an op multiplies by: runs of rows from one or more tensors, stacked. Fused QKV is three
/// segments, whether a file keeps them as three tensors or as one.
struct WeightSpec {
  struct Segment {
    int tensor = 0;  ///< Index into ModelSpec::tensors.
    int64_t first_row = 0;
    Dimension rows;
    int64_t expert = 0;
  };

  std::vector<Segment> segments;
  Dimension columns;
  /// Whether it is used where a tensor rank sees only its own heads, neurons or tokens. If so,
  /// ranks that hold the same element each get a part of its gradient. If not, each gets all of it.
  bool sees_split_activations = false;
  /// Whether it stacks the same matrix of every expert. A rank has only its own experts' segments.
  bool of_experts = false;
};

/// Index into ModelSpec::weights. Tied layers name the same one.
using WeightId = int;

struct LinearSpec {
  WeightId weight = 0;
  std::optional<WeightId> bias;
};

struct NormSpec {
  WeightId scale = 0;
  std::optional<WeightId> shift;
  float epsilon = 0;
  bool centred = false;  ///< LayerNorm subtracts the mean; RMSNorm does not.
};

struct RotarySpec {
  std::vector<float> frequencies;  ///< Radians a position, for each pair of a head's channels.
  float amplitude = 1;
  bool operator==(const RotarySpec&) const = default;
};

struct EmbeddingSpec {
  WeightId tokens = 0;
  std::optional<WeightId> positions;
  std::optional<int64_t> padding_token;  ///< Its row gets no gradient from the lookup.
};

struct AttentionSpec {
  NormSpec norm;
  LinearSpec qkv;
  LinearSpec output;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  float scale = 0;
  std::optional<int64_t> window;  ///< A token sees this many tokens, itself included.
  std::optional<RotarySpec> rotary;
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
};

enum class Activation { swiglu, gelu_tanh };

struct MlpSpec {
  NormSpec norm;
  LinearSpec up;  ///< For SwiGLU, the gate stacked on the up projection.
  LinearSpec down;
  Activation activation = Activation::swiglu;
};

/// SwiGLU MLPs, of which a router chooses a few for each token.
struct ExpertsSpec {
  NormSpec norm;
  WeightId router = 0;
  WeightId up = 0;  ///< For each expert in turn, its gate and its up projection.
  WeightId down = 0;
  int64_t chosen = 0;  ///< Experts for each token.
  bool normalizes_gates =
      false;          ///< Whether the chosen experts' probabilities are scaled to sum to 1.
  int64_t layer = 0;  ///< Among the layers that have experts.
};

struct HeadSpec {
  NormSpec norm;
  WeightId output = 0;
};

/// The smallest slice of a model that a pipeline stage can hold.
using UnitSpec = std::variant<EmbeddingSpec, AttentionSpec, MlpSpec, ExpertsSpec, HeadSpec>;

/// A model as plain data: what the engine builds and what the layout is computed from.
struct ModelSpec {
  std::string family;
  int64_t hidden_size = 0;
  int64_t vocabulary_size = 0;
  int64_t context_length = 0;  ///< The longest sequence that the model was made for.
  /// What a checkpoint of the model without its head leaves off the front of every name.
  std::string base_prefix;
  bool config_has_dropout = false;
  bool config_has_jitter = false;
  int64_t experts = 0;  ///< In each layer that has them.
  int64_t expert_layers = 0;
  double balance_loss = 0;  ///< The weight that the config gives it.

  std::vector<TensorSpec> tensors;
  std::vector<WeightSpec> weights;
  std::vector<UnitSpec> units;

  int64_t parameter_count() const;
  int64_t elements(WeightId id) const;
  /// False for norms and biases.
  bool is_matrix(WeightId id) const {
    return tensors[weights[id].segments.front().tensor].form != TensorSpec::Form::vector;
  }
};

std::vector<WeightId> weights_of(const UnitSpec& unit);

/// By a query of causal attention, its own included.
double mean_keys_seen(int64_t sequence_length, std::optional<int64_t> window);

/// The floating-point operations of a unit's forward pass for one token, in sequences of the given
/// length. Backward costs twice that. Attention counts only the pairs that are not masked.
double forward_flops(const ModelSpec& model, const UnitSpec& unit, int64_t sequence_length);

}  // namespace shardwright
