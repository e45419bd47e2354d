#include "planner/choices.h"

#include <bit>

namespace shardwright {
namespace {

constexpr int64_t kShortestStripe = 1024;
constexpr int kMostExpertSlices = 8;
constexpr int kMostPositions = 128;
constexpr int kMostChunks = 8;

template <typename Value>
std::vector<Value> fixed_or(const std::optional<Value>& fixed, std::vector<Value> all) {
  return fixed ? std::vector{*fixed} : std::move(all);
}

// Those up to `usual`, or else the fixed one if it divides and is at most `limit`.
std::vector<int> divisors(int number, std::optional<int> fixed, int64_t limit,
                          int64_t usual = INT32_MAX) {
  std::vector<int> found;
  const int64_t most = std::min<int64_t>({number, limit, fixed ? *fixed : usual});
  for (int divisor = fixed.value_or(1); divisor <= most; ++divisor) {
    if (number % divisor == 0) found.push_back(divisor);
  }
  return found;
}

void add_expert_grids(const Shape& shape, const Fixed& fixed, Mesh mesh,
                      std::vector<Mesh>& meshes) {
  const int ranks = mesh.stage_ranks();
  for (const int experts : divisors(ranks, fixed.experts, std::max<int64_t>(shape.experts, 1))) {
    for (const int slices :
         divisors(ranks / experts, fixed.expert_tensor, std::max<int64_t>(shape.expert_neurons, 1),
                  kMostExpertSlices)) {
      if (!fixed.expert_tensor && !std::has_single_bit(static_cast<unsigned>(slices))) continue;
      mesh.experts = experts;
      mesh.expert_tensor = slices;
      meshes.push_back(mesh);
    }
  }
}

std::vector<int64_t> micro_batches(int64_t samples) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < samples && size <= 64; size *= 2) sizes.push_back(size);
  if (samples <= 64) sizes.push_back(samples);
  return sizes;
}

// Options that would have nothing to do stay off.
std::vector<Strategy> strategies_on(const Mesh& mesh, const Fixed& fixed) {
  using enum ContextMode;
  const bool may_split = mesh.tensor > 1 && fixed.scatter_gather;
  const auto modes = mesh.context > 1 ? std::vector{ring, ulysses} : std::vector{ring};
  std::vector<Strategy> all;
  for (const bool splits : fixed_or(fixed.sequence_parallel,
                                    may_split ? std::vector{true, false} : std::vector{false})) {
    for (const ContextMode mode : fixed_or(fixed.context_mode, modes)) {
      all.push_back({.mesh = mesh,
                     .sequence_parallel = splits,
                     .scatter_gather = fixed.scatter_gather,
                     .zero = fixed.zero.value_or(0),
                     .zero_group = fixed.zero_group,
                     .recompute = fixed.recompute.value_or(Recompute::none),
                     .context_mode = mode,
                     .stage_units = fixed.stage_units});
    }
  }
  return all;
}

}  // namespace

std::vector<Mesh> meshes_for(const Shape& shape, int ranks, const Fixed& fixed, int64_t context) {
  std::vector<Mesh> meshes;
  for (const int tensor : divisors(ranks, fixed.tensor, shape.heads)) {
    for (const int stripes : divisors(ranks / tensor, fixed.context, ranks, context)) {
      const int rest = ranks / tensor / stripes;
      for (const int stages :
           divisors(rest, fixed.pipeline, rest,
                    std::min<int64_t>(kMostPositions, std::ssize(shape.units)))) {
        if (rest / stages != fixed.data.value_or(rest / stages)) continue;
        add_expert_grids(shape, fixed, {tensor, rest / stages, stages, stripes}, meshes);
      }
    }
  }
  return meshes;
}

void for_each_setting(const Problem& problem, const Fixed& fixed,
                      const std::function<void(const Candidate&)>& visit) {
  const int64_t stripes = std::max<int64_t>(2, problem.sequence_length / kShortestStripe);
  for (const Mesh& mesh : meshes_for(problem.shape, problem.ranks, fixed, stripes)) {
    if (mesh.data > problem.global_batch && !fixed.data) continue;
    const int64_t largest = micro_batches_for(problem, fixed, mesh).back();
    for (const Strategy& strategy : strategies_on(mesh, fixed)) visit({strategy, largest});
  }
}

std::vector<int64_t> micro_batches_for(const Problem& problem, const Fixed& fixed,
                                       const Mesh& mesh) {
  return fixed_or(fixed.micro_batch, micro_batches(divide_up(problem.global_batch, mesh.data)));
}

std::vector<Candidate> memory_savings(const Candidate& setting, const Fixed& fixed) {
  using enum Recompute;
  const Mesh& mesh = setting.strategy.mesh;
  const int copies = std::max(mesh.copies(), mesh.expert_ranks() > 1 ? mesh.expert_copies() : 1);
  std::vector<Candidate> all;
  for (const Recompute recompute : fixed_or(fixed.recompute, {none, selective, full})) {
    for (const int zero :
         fixed_or(fixed.zero, copies > 1 ? std::vector{1, 0, 2, 3} : std::vector{0})) {
      if (fixed.zero_group && (zero == 0 || *fixed.zero_group > copies)) continue;
      Strategy& strategy = all.emplace_back(setting).strategy;
      strategy.recompute = recompute;
      strategy.zero = zero;
    }
  }
  return all;
}

std::vector<Schedule> schedules_for(const Problem& problem, const Fixed& fixed, const Mesh& mesh) {
  std::vector<std::string> names = {"1f1b"};
  if (mesh.pipeline > 1 || fixed.chunks > 1) names.emplace_back("interleaved");
  if (mesh.pipeline > 1 && problem.software.is_shardwright) {
    // GPipe is 1F1B with more memory.
    names.insert(names.end(), {"zb-h1", "zb-v", "dualpipe-v", "dualpipe"});
  }
  std::vector<Schedule> schedules;
  for (const std::string& name : fixed_or(fixed.schedule, names)) {
    if (name == "dualpipe" && mesh.pipeline % 2 != 0) continue;
    Schedule schedule = choose_schedule(name, mesh.pipeline, {}, mesh.has_exchanges_to_hide());
    const Range chunks = name != "interleaved" ? Range{schedule.chunks, schedule.chunks + 1}
                         : fixed.chunks && (fixed.schedule || fixed.chunks > 1)
                             ? Range{*fixed.chunks, *fixed.chunks + 1}
                             : Range{2, kMostChunks + 1};
    for (schedule.chunks = static_cast<int>(chunks.begin); schedule.chunks < chunks.end;
         ++schedule.chunks) {
      const bool suits_stages =
          fixed.stage_units.empty() || std::ssize(fixed.stage_units) == schedule.stages();
      if (suits_stages && schedule.chunks == fixed.chunks.value_or(schedule.chunks))
        schedules.push_back(schedule);
    }
  }
  return schedules;
}

}  // namespace shardwright
