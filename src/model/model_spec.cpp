#include "model/model_spec.h"

#include "base/overloaded.h"

namespace shardwright {
namespace {

// Flattens a unit's parts into a list of weights.
struct WeightList {
  std::vector<WeightId> ids;

  void add(WeightId id) { ids.push_back(id); }
  void add(const LinearSpec& linear) { add_all(linear.weight, linear.bias); }
  void add(const NormSpec& norm) { add_all(norm.scale, norm.shift); }
  template <typename Part>
  void add(const std::optional<Part>& part) {
    if (part) add(*part);
  }
  template <typename... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }
};

}  // namespace

double mean_keys_seen(int64_t sequence_length, std::optional<int64_t> window) {
  const double most = std::min(sequence_length, window.value_or(sequence_length));
  return most - most * (most - 1) / (2.0 * sequence_length);
}

std::vector<int64_t> TensorSpec::stored_shape() const {
  if (form == Form::vector) return {rows};
  if (form == Form::transposed) return {columns, rows};
  return {rows, columns};
}

Range Dimension::share(Range mine) const {
  return {mine.begin / sharing * width, divide_up(mine.end, sharing) * width};
}

int64_t ModelSpec::parameter_count() const {
  int64_t count = 0;
  for (const TensorSpec& tensor : tensors) count += tensor.elements();
  return count;
}

int64_t ModelSpec::elements(WeightId id) const {
  int64_t rows = 0;
  for (const auto& segment : weights[id].segments) rows += segment.rows.size();
  return rows * weights[id].columns.size();
}

std::vector<WeightId> weights_of(const UnitSpec& unit) {
  WeightList list;
  std::visit(Overloaded{
                 [&](const EmbeddingSpec& spec) { list.add_all(spec.tokens, spec.positions); },
                 [&](const AttentionSpec& spec) {
                   list.add_all(spec.norm, spec.qkv, spec.query_norm, spec.key_norm, spec.output);
                 },
                 [&](const MlpSpec& spec) { list.add_all(spec.norm, spec.up, spec.down); },
                 [&](const ExpertsSpec& spec) {
                   list.add_all(spec.norm, spec.router, spec.up, spec.down);
                 },
                 [&](const HeadSpec& spec) { list.add_all(spec.norm, spec.output); },
             },
             unit);
  return list.ids;
}

double forward_flops(const ModelSpec& model, const UnitSpec& unit, int64_t sequence_length) {
  const auto product = [&](WeightId id) { return 2.0 * model.elements(id); };
  return std::visit(
      Overloaded{
          [&](const EmbeddingSpec&) { return static_cast<double>(model.hidden_size); },
          [&](const AttentionSpec& spec) {
            const double keys = mean_keys_seen(sequence_length, spec.window);
            return product(spec.qkv.weight) + product(spec.output.weight) +
                   4.0 * keys * spec.heads * spec.head_size;
          },
          [&](const MlpSpec& spec) { return product(spec.up.weight) + product(spec.down.weight); },
          [&](const ExpertsSpec& spec) {
            return product(spec.router) +
                   (product(spec.up) + product(spec.down)) * spec.chosen / model.experts;
          },
          [&](const HeadSpec& spec) { return product(spec.output); },
      },
      unit);
}

}  // namespace shardwright
