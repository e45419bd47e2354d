#include "layout/layout.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "layout/balance.h"

namespace shardwright {
namespace {

void check_tensor_ranks(const ModelSpec& model, int ranks) {
  int64_t most = ranks;
  const WeightSpec* tightest = nullptr;
  for (const WeightSpec& weight : model.weights) {
    // Every dimension that is cut anywhere cuts the rows of some weight.
    const Dimension& rows = weight.segments.front().rows;
    if (rows.split && rows.items < most) {
      most = rows.items;
      tightest = &weight;
    }
  }
  if (tightest == nullptr) return;
  const WeightSpec::Segment& segment = tightest->segments.front();
  throw InputError(
      "--tp {} is too many: {} has only {} {} to share out; use --tp {} or less, and --pp or --dp "
      "for the other ranks",
      ranks, model.tensors[segment.tensor].name, most, segment.rows.width > 1 ? "heads" : "rows",
      most);
}

void check_stages(const ModelSpec& model, const Schedule& schedule) {
  const int64_t units = std::ssize(model.units);
  const int64_t stages = schedule.stages();
  if (stages <= units) return;
  const int64_t each = stages / schedule.positions;
  std::vector<std::string> remedies;
  if (each <= units) remedies.push_back(fmt::format("--pp {} or less", units / each));
  if (each > 1 && schedule.positions <= units) {
    remedies.push_back(schedule.name == "interleaved"
                           ? fmt::format("--chunks {} or less", units / schedule.positions)
                           : "--schedule zb-h1");
  }
  if (remedies.empty()) remedies.emplace_back("less of both --pp and --chunks");
  throw InputError(
      "--pp {} is too many: {} would make {} stages, and the model has only {} units (the "
      "embedding, each attention, each MLP and the head); use {}",
      schedule.positions, schedule.name, stages, units, fmt::join(remedies, ", or "));
}

void check_zero_group(const Strategy& strategy) {
  if (!strategy.zero_group) return;
  if (strategy.zero == 0) throw InputError("--zero-group needs --zero 1, 2 or 3");
  if (*strategy.zero_group > strategy.mesh.data) {
    throw InputError("--zero-group {} is more than the --dp {} replicas; use {} or less",
                     *strategy.zero_group, strategy.mesh.data, strategy.mesh.data);
  }
}

std::vector<std::vector<int>> positions_of_weights(const ModelSpec& model, const Layout& layout) {
  std::vector<std::vector<int>> positions(model.weights.size());
  for (int position = 0; position < layout.mesh.pipeline; ++position) {
    for (const int stage : layout.pipeline.stages_at(position)) {
      for (int64_t unit = layout.stages[stage].begin; unit < layout.stages[stage].end; ++unit) {
        for (const WeightId id : weights_of(model.units[unit])) {
          if (std::ranges::count(positions[id], position) == 0) positions[id].push_back(position);
        }
      }
    }
  }
  return positions;
}

}  // namespace

Range Strategy::items_of(int tensor_index, int64_t items) const {
  return tensor_shares.empty() ? even_part(items, mesh.tensor, tensor_index)
                               : weighted_part(items, tensor_shares, tensor_index);
}

Range Strategy::zero_replicas(int replica) const {
  const int size = zero == 0 ? 1 : zero_group.value_or(mesh.data);
  const int first = replica / size * size;
  return {first, std::min(first + size, mesh.data)};
}

std::vector<int> Strategy::zero_ranks(int rank) const {
  const Range replicas = zero_replicas(mesh.coordinates(rank).data);
  const std::vector<int> all = mesh.data_group(rank);
  return {all.begin() + replicas.begin, all.begin() + replicas.end};
}

Layout make_layout(const ModelSpec& model, const Strategy& strategy, int64_t sequence_length) {
  const Mesh& mesh = strategy.mesh;
  Layout layout{strategy, choose_schedule(strategy.schedule, mesh.pipeline, strategy.chunks,
                                          /*keeps_pairs=*/mesh.tensor > 1)};
  check_tensor_ranks(model, mesh.tensor);
  check_stages(model, layout.pipeline);
  check_zero_group(strategy);
  std::vector<double> costs;
  costs.reserve(model.units.size());
  for (const UnitSpec& unit : model.units) {
    costs.push_back(forward_flops(model, unit, sequence_length));
  }
  layout.stages = strategy.stage_shares.empty() ? balance_stages(costs, layout.pipeline)
                                                : balance(costs, strategy.stage_shares);
  layout.positions_of = positions_of_weights(model, layout);
  return layout;
}

}  // namespace shardwright
