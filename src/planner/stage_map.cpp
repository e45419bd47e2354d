#include "planner/stage_map.h"

#include "layout/balance.h"

namespace shardwright {
namespace {

// From runs of the embedding, the layers and the head, to runs of units.
std::vector<Range> in_units(std::vector<Range> runs, int64_t units) {
  const auto edge = [&](int64_t part) { return std::clamp<int64_t>(2 * part - 1, 0, units); };
  for (Range& run : runs) run = {edge(run.begin), edge(run.end)};
  return runs;
}

// Where the layers do not divide, the embedding and the head each take the place of one.
std::vector<Range> equal_layers(int64_t layers, int stages) {
  const bool divide = layers % stages == 0;
  std::vector<Range> runs(stages);
  for (int stage = 0; stage < stages; ++stage) {
    runs[stage] =
        divide ? even_part(layers, stages, stage).shifted(1) : even_part(layers + 2, stages, stage);
  }
  runs.front().begin = 0;
  runs.back().end = layers + 2;
  return runs;
}

}  // namespace

StageMap::StageMap(const Shape& shape, Schedule pipeline, std::vector<Range> cuts)
    : schedule(std::move(pipeline)), stages(std::move(cuts)), counts(stages.size()) {
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (int64_t unit = stages[stage].begin; unit < stages[stage].end; ++unit) {
      ++counts[stage][static_cast<size_t>(shape.units[unit])];
    }
  }
  for (int position = 0; position < schedule.positions; ++position) {
    stages_at.push_back(schedule.stages_at(position));
  }
}

std::optional<StageMap> usual_stage_map(const Problem& problem, const Schedule& schedule) {
  const Shape& shape = problem.shape;
  const Software::Cuts cuts = problem.software.cuts;
  const int64_t units = std::ssize(shape.units);
  const int stages = schedule.stages();
  const int64_t parts = cuts == Software::Cuts::units ? units : shape.layers() + 2;
  // Other stacks let a rank hold nothing.
  if (stages > parts && (problem.software.is_shardwright || schedule.chunks > 1))
    return std::nullopt;
  if (cuts == Software::Cuts::layers) {
    return StageMap(shape, schedule, in_units(equal_layers(shape.layers(), stages), units));
  }
  std::vector<double> flops;
  for (int64_t unit = 0; unit < units; ++unit) {
    const bool joins = cuts == Software::Cuts::flops && unit > 0 && unit % 2 == 0;
    (joins ? flops.back() : flops.emplace_back()) +=
        shape.forward_flops(shape.units[unit], problem.sequence_length);
  }
  if (cuts == Software::Cuts::units && stages <= parts)
    return StageMap(shape, schedule, balance_stages(flops, schedule));
  std::vector<Range> runs = balance(flops, static_cast<int>(std::min<int64_t>(stages, parts)));
  runs.resize(stages, {parts, parts});
  return StageMap(shape, schedule, cuts == Software::Cuts::units ? runs : in_units(runs, units));
}

const Simulation& Simulations::of(const Schedule& schedule, int64_t microbatches) {
  const std::tuple key(schedule.name, schedule.positions, schedule.chunks, schedule.keeps_pairs,
                       microbatches);
  auto found = made_.find(key);
  if (found == made_.end()) {
    found = made_.try_emplace(key, schedule.order_of_work(static_cast<int>(microbatches))).first;
  }
  return found->second;
}

}  // namespace shardwright
