#pragma once

#include <functional>
#include <optional>

#include "planner/problem.h"

namespace shardwright {

/// What the user, or a published run, has settled. The rest is for the planner to choose.
struct Fixed {
  std::optional<int> tensor, pipeline, data, context, experts, expert_tensor;
  std::optional<std::string> schedule;
  std::optional<int> chunks;
  std::optional<int64_t> micro_batch;
  std::optional<Recompute> recompute;
  std::optional<bool> sequence_parallel;
  std::optional<int> zero, zero_group;
  std::optional<ContextMode> context_mode;
  bool scatter_gather = true;
  std::vector<int64_t> stage_units;
  std::function<bool(const Candidate&)> accepts = [](const Candidate&) { return true; };
};

/// Every mesh of `ranks` that the model can take. `context` is the most stripes worth trying.
std::vector<Mesh> meshes_for(const Shape& shape, int ranks, const Fixed& fixed, int64_t context);

/// Every candidate, but for its schedule and its ways of saving memory, at its largest microbatch.
void for_each_setting(const Problem& problem, const Fixed& fixed,
                      const std::function<void(const Candidate&)>& visit);

/// Ascending.
std::vector<int64_t> micro_batches_for(const Problem& problem, const Fixed& fixed,
                                       const Mesh& mesh);

/// A setting under each ZeRO stage and recomputation. None does less work for a microbatch than the
/// setting itself.
std::vector<Candidate> memory_savings(const Candidate& setting, const Fixed& fixed);

/// The schedules, and their chunks, to try on a pipeline.
std::vector<Schedule> schedules_for(const Problem& problem, const Fixed& fixed, const Mesh& mesh);

}  // namespace shardwright
