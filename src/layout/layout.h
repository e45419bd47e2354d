#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "layout/mesh.h"
#include "model/model_spec.h"
#include "schedule/schedules.h"

namespace shardwright {

/// What backward computes again, so that forward need not keep it.
enum class Recompute {
  none,
  selective,  ///< Attention's output.
  full,       ///< Everything in a unit but its input.
};

/// How attention reaches the tokens of other stripes.
enum class ContextMode {
  ring,     ///< Keys and values pass from rank to rank (arXiv 2310.01889).
  ulysses,  ///< Ranks trade their tokens of all heads for all tokens of some (arXiv 2309.14509).
};

// In the order of the enums.
inline std::vector<std::string> recompute_names() { return {"none", "selective", "full"}; }
inline std::vector<std::string> context_mode_names() { return {"ring", "ulysses"}; }
inline std::string name_of(Recompute recompute) {
  return recompute_names()[static_cast<size_t>(recompute)];
}

/// How a user asks for a model to be split. It changes speed and memory, never the result.
struct Strategy {
  Mesh mesh;
  std::string schedule = "1f1b";
  std::optional<int> chunks;
  /// Between exchanges, each tensor rank has only its share of the tokens.
  bool sequence_parallel = false;
  /// Each tensor rank sends only its share of the tokens to the next stage.
  bool scatter_gather = true;
  /// Rows on their way to FP8 products are rounded before they are sent. Unlike the rest, this
  /// does touch the result: a weight's gradient rounds those rows again, by columns.
  bool fp8_communication = false;
  /// What replicas share out rather than repeat: from 1 the optimizer's state, from 2 the
  /// gradients, and at 3 the weights.
  int zero = 0;
  std::optional<int> zero_group;  ///< How many replicas share one copy; by default all.
  Recompute recompute = Recompute::none;
  /// Gradients are summed in buckets of about this many of a tensor rank's parameters.
  int64_t bucket_size = 4 << 20;
  /// For unequal machines: what each tensor rank, and each stage, takes against the others. By
  /// default they take the same.
  std::vector<double> tensor_shares;
  std::vector<double> stage_shares;
  ContextMode context_mode = ContextMode::ring;
  std::vector<int64_t> stage_units;  ///< How many units each stage has. By default, equal FLOPs.

  /// Of heads, neurons or the vocabulary, those that a tensor rank has.
  Range items_of(int tensor_index, int64_t items) const;
  Range elements_of(int rank, const Dimension& dimension) const;
  /// Of so many copies of a weight, those that share one out with `copy`. The last group may be
  /// smaller.
  Range zero_copies(int copy, int copies) const;
  std::vector<int> zero_ranks(int rank) const;
  std::vector<int> expert_zero_ranks(int rank) const;
};

/// A Strategy, checked against a model and worked out.
struct Layout : Strategy {
  Schedule pipeline;
  std::vector<Range> stages;  ///< The units of each pipeline stage.
  /// For each weight, the pipeline positions that hold it, ascending.
  std::vector<std::vector<int>> positions_of;
  bool has_experts = false;
};

/// Runs of the given sizes. Throws InputError unless they cut `units` into the schedule's stages.
std::vector<Range> cut_as_told(std::span<const int64_t> sizes, int64_t units,
                               const Schedule& schedule);

/// Balances the stages for sequences of the given length. Throws InputError, naming the flag and
/// what would work, if the strategy cannot.
Layout make_layout(const ModelSpec& model, const Strategy& strategy, int64_t sequence_length);

}  // namespace shardwright
