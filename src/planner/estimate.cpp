#include "planner/estimate.h"

#include <cmath>

#include "base/error.h"
#include "planner/kernel_times.h"

namespace shardwright {
namespace {

// The parameters that a rank updates.
double kept_parameters(const Strategy& strategy, const ParameterCount& held) {
  const auto [dense, experts] = copy_groups(strategy);
  return held.dense / dense.sharing.members + held.experts / experts.sharing.members;
}

}  // namespace

double utilisation(const Problem& problem, double step_seconds) {
  double flops = 0;
  for (const UnitKind kind : problem.shape.units) {
    flops += 3 * problem.shape.forward_flops(kind, problem.sequence_length);
  }
  const double peak = problem.cluster.peak(std::min(problem.precision, Precision::bf16));
  return flops * problem.tokens() / (step_seconds * problem.ranks * peak);
}

// The slowest of n ranks is about the root of 2 ln n deviations behind the mean.
double jitter_factor(const Problem& problem) {
  return 1 + problem.software.jitter * std::sqrt(2 * std::log(problem.ranks));
}

int64_t count_microbatches(const Problem& problem, const Candidate& candidate) {
  return divide_up(divide_up(problem.global_batch, candidate.strategy.mesh.data),
                   candidate.micro_batch);
}

UnitCosts cost_units(const Problem& problem, const Candidate& candidate) {
  const double samples = 1.0 * divide_up(problem.global_batch, candidate.strategy.mesh.data) /
                         count_microbatches(problem, candidate);
  UnitCosts costs = cost_units(problem, candidate.strategy, samples);
  if (candidate.recomputed == 1) return costs;
  Strategy without = candidate.strategy;
  without.recompute = Recompute::selective;
  const UnitCosts others = cost_units(problem, without, samples);
  for (size_t kind = 0; kind < kUnitKinds; ++kind) {
    costs[kind].add(UnitCost(costs[kind]), candidate.recomputed - 1);
    costs[kind].add(others[kind], 1 - candidate.recomputed);
  }
  return costs;
}

Schedule schedule_of(const Strategy& strategy) {
  return choose_schedule(strategy.schedule, strategy.mesh.pipeline, strategy.chunks,
                         strategy.mesh.has_exchanges_to_hide());
}

Bytes state_bytes(const Problem& problem, const Strategy& strategy, const UnitCost& units) {
  const Software& software = problem.software;
  const bool is_fp32 = problem.precision == Precision::fp32;
  const double size = is_fp32 ? 4 : 2;
  const double whole = units.parameters.total();
  const double kept = kept_parameters(strategy, units.parameters);
  const bool is_shared = kept < whole;
  Bytes bytes;
  bytes[MemoryPart::weights] = size * (strategy.zero == 3 ? kept : whole);
  bytes[MemoryPart::gradients] = software.gradient_bytes * (strategy.zero >= 2 ? kept : whole);
  bytes[MemoryPart::optimizer] = (problem.moment_bytes + (is_fp32 ? 0 : 4)) * kept;
  // A unit's whole gradient, and under ZeRO-3 its weights and the next one's.
  const double transient =
      (strategy.zero >= 2 ? software.gradient_bytes : 0) + (strategy.zero == 3 ? 2 * size : 0);
  bytes[MemoryPart::buffers] = (software.buffer_gb + problem.cluster.process_gb) * 1e9 +
                               (is_shared ? transient * units.unit_parameters : 0);
  return bytes;
}

Seconds closing_seconds(const Problem& problem, const Strategy& strategy, const UnitCost& units,
                        double behind) {
  const Software& software = problem.software;
  const Links links(problem.cluster, software, problem.ranks);
  const KernelTimes times(problem.cluster, software, problem.precision);
  const auto traffic = [&](const CopyGroups& groups, double parameters) {
    if (parameters == 0) return 0.0;
    const double gradients = parameters * software.reduced_bytes;
    double seconds = links.all_reduce(groups.across, gradients / groups.sharing.members);
    if (strategy.zero < 2) seconds += links.all_gather(groups.sharing, gradients);
    if (strategy.zero < 3)
      seconds += links.all_gather(groups.sharing, parameters * times.element_bytes);
    return seconds;
  };
  const auto [dense, experts] = copy_groups(strategy);
  const double sums =
      traffic(dense, units.parameters.dense) + traffic(experts, units.parameters.experts);
  Seconds seconds;
  seconds[TimePart::data] = sums - software.data_overlap * std::min(sums, behind);
  // The norm reads the gradient, and the update reads it and rewrites all the rest.
  seconds[TimePart::optimizer] =
      times.stream((16 + 2 * problem.moment_bytes) * kept_parameters(strategy, units.parameters));
  return seconds;
}

StepModel::StepModel(const Problem& problem, const Candidate& candidate, const UnitCosts& units,
                     const StageMap& map)
    : problem_(problem),
      candidate_(candidate),
      map_(map),
      links_(problem.cluster, problem.software, problem.ranks),
      microbatches_(count_microbatches(problem, candidate)),
      share_(1.0 * map.stages.size() / (map.schedule.positions * map.schedule.chunks)),
      stages_(map.stages.size()),
      positions_(map.stages_at.size()) {
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (size_t kind = 0; kind < kUnitKinds; ++kind)
      stages_[stage].add(units[kind], map.counts[stage][kind]);
  }
  add_transfers();
  for (const UnitCost& stage : stages_) durations_.push_back(stage.durations);
  const int last = static_cast<int>(stages_.size()) - 1;
  for (size_t position = 0; position < positions_.size(); ++position) {
    const std::vector<int>& held = map.stages_at[position];
    for (const int stage : held) positions_[position].add(stages_[stage], 1);
    if (problem.shape.is_tied && held.front() == 0 && held.back() == last) {
      positions_[position].parameters.dense -=
          units[static_cast<size_t>(UnitKind::head)].parameters.dense;
    }
  }
}

// What is not overlapped holds the sender up. The rest only delays the receiver.
void StepModel::add_transfers() {
  const Strategy& strategy = candidate_.strategy;
  const Mesh& mesh = strategy.mesh;
  if (mesh.pipeline == 1) return;
  const double samples = 1.0 * divide_up(problem_.global_batch, mesh.data) / microbatches_;
  const double bytes = samples * problem_.sequence_length / mesh.context * problem_.shape.hidden *
                       (problem_.precision == Precision::fp32 ? 4 : 2);
  const bool in_shares = strategy.sequence_parallel || strategy.scatter_gather;
  const double seconds =
      links_.send({mesh.pipeline, mesh.stage_ranks()}, in_shares ? bytes / mesh.tensor : bytes);
  transfer_ = seconds * problem_.software.pipeline_overlap;
  const double gather =
      in_shares && !strategy.sequence_parallel ? links_.all_gather({mesh.tensor}, bytes) : 0;
  const double blocked = seconds - transfer_ + gather;
  for (UnitCost& stage : stages_) {
    stage.durations.forward += blocked;
    stage.durations.input_gradient += blocked;
    stage.seconds[TimePart::transfers] += 2 * blocked;
  }
}

// Of the position that takes the longest over it.
Seconds StepModel::closing() const {
  const Mesh& mesh = candidate_.strategy.mesh;
  // A position's first chunks are finished while it still works on the others.
  const int64_t late =
      map_.schedule.chunks > 1 ? std::min<int64_t>(microbatches_, mesh.pipeline) : 1;
  Seconds longest;
  for (const UnitCost& position : positions_) {
    const double behind = late * share_ * position.seconds.total();
    const Seconds seconds = closing_seconds(problem_, candidate_.strategy, position, behind);
    if (seconds.total() > longest.total()) longest = seconds;
  }
  // Weights that two positions hold are summed between them, with nothing to hide that.
  double twice = share_ < 1 ? positions_.front().parameters.total() : 0;
  if (problem_.shape.is_tied && map_.stages_at.front().back() + 1 != std::ssize(stages_)) {
    twice = elements_of(problem_.shape.matrices(UnitKind::head, mesh.tensor));
  }
  if (twice > 0) {
    longest[TimePart::data] += links_.send(
        {mesh.pipeline, mesh.stage_ranks()},
        kept_parameters(candidate_.strategy, {twice}) * problem_.software.reduced_bytes);
  }
  return longest;
}

// A position waits for its first input and then does all its work. If backward is whole, the last
// microbatch must then return through the positions before it.
double StepModel::least_seconds() const {
  const bool has_pairs = map_.schedule.name.starts_with("dualpipe");
  const bool drains = !has_pairs && !map_.schedule.name.starts_with("zb");
  const double runs = std::floor(microbatches_ * share_);
  const double pairs = has_pairs ? std::max(0.0, runs - share_) : 0;
  double longest = 0;
  double outside = 0;
  for (size_t index = 0; index < positions_.size(); ++index) {
    const UnitCost& position = positions_[index];
    longest = std::max(longest, outside + runs * position.seconds.total() -
                                    pairs * position.durations.hidden_in_pair);
    if (share_ < 1) continue;  // It is fed from both ends.
    outside += drains ? stages_[index].seconds.total() : durations_[index].forward;
  }
  double one_microbatch = 0;
  for (const Durations& stage : durations_) one_microbatch += stage.forward + stage.input_gradient;
  return std::max(longest, one_microbatch) * jitter_factor(problem_);
}

Bytes StepModel::peak_bytes(Simulations& simulations) const {
  std::vector<double> kept;
  kept.reserve(stages_.size());
  for (const UnitCost& stage : stages_) kept.push_back(stage.kept_bytes);
  const std::vector<double> held = simulations.extend(
      map_.schedule, microbatches_, [&](const Simulation& each) { return each.most_held(kept); });
  Bytes fullest;
  for (size_t index = 0; index < positions_.size(); ++index) {
    Bytes bytes = state_bytes(problem_, candidate_.strategy, positions_[index]);
    double& activations = bytes[MemoryPart::activations] = held[index];
    // Shardwright's gradients grow into the memory that a lone backward frees.
    if (problem_.software.is_shardwright && microbatches_ == 1) {
      activations = std::max(0.0, activations - bytes[MemoryPart::gradients]);
    }
    activations += positions_[index].working_bytes;
    if (bytes.total() > fullest.total()) fullest = bytes;
  }
  return fullest;
}

Estimate StepModel::estimate(Simulations& simulations) const {
  const auto length = [&](const Simulation& each) {
    return std::vector{each.length(durations_, transfer_)};
  };
  const double pipeline = simulations.extend(map_.schedule, microbatches_, length).front();
  Estimate result{candidate_, microbatches_, {}, peak_bytes(simulations)};
  Seconds& seconds = result.seconds;
  double hidden = 0;
  for (const UnitCost& position : positions_) {
    seconds.add(position.seconds, microbatches_ * share_ / positions_.size());
    hidden += position.durations.hidden_in_pair * share_ / positions_.size();
  }
  const double exchanges = seconds[TimePart::tensor] + seconds[TimePart::experts];
  if (map_.schedule.name.starts_with("dualpipe") && exchanges > 0) {
    // All but the microbatches that fill and drain the pipeline run in pairs.
    const double pairs = std::max<double>(0, microbatches_ - std::ssize(positions_));
    const double gone = std::max(pairs * hidden, seconds.total() - pipeline);
    for (const TimePart part : {TimePart::tensor, TimePart::experts}) {
      seconds[part] *= std::max(0.0, 1 - gone / exchanges);
    }
  }
  seconds[TimePart::idle] = pipeline * jitter_factor(problem_) - seconds.total();
  seconds.add(closing(), 1);
  return result;
}

Slots StepModel::slots(const Program& program) const {
  return Simulation(program).slots(durations_, transfer_);
}

StageMap stage_map_of(const Problem& problem, const Strategy& strategy) {
  const Schedule schedule = schedule_of(strategy);
  if (!strategy.stage_units.empty()) {
    return {problem.shape, schedule,
            cut_as_told(strategy.stage_units, std::ssize(problem.shape.units), schedule)};
  }
  if (auto map = usual_stage_map(problem, schedule)) return *std::move(map);
  throw InputError("{} stages are too many for a model of {} layers", schedule.stages(),
                   problem.shape.layers());
}

Estimate estimate(const Problem& problem, const Candidate& candidate, Simulations& simulations) {
  const StageMap map = stage_map_of(problem, candidate.strategy);
  return StepModel(problem, candidate, cost_units(problem, candidate), map).estimate(simulations);
}

}  // namespace shardwright
