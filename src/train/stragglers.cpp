#include "train/stragglers.h"

#include <algorithm>
#include <utility>

#include "layout/shard.h"

namespace shardwright {
namespace {

constexpr double kSlowdown = 1.5;
constexpr double kNearlyLast = 0.8;
constexpr double kLeastSecondsLost = 0.01;  // In a step. Below that, times are mostly overhead.

// A rank's share of a dense unit's work is its share of the unit's weights. Experts are taken to be
// evenly loaded.
double work_at(const Job& job, Coordinates at) {
  const ModelSpec& model = job.source.spec;
  const Mesh& mesh = job.layout.mesh;
  const Shard shard = shard_of(model, job.layout, mesh.rank(at));
  double work = 0;
  for (const int stage : job.layout.pipeline.stages_at(at.pipeline)) {
    const Range units = job.layout.stages[stage];
    for (const UnitSpec& unit : std::span(model.units).subspan(units.begin, units.size())) {
      double mine = 0;
      double all = 0;
      for (const WeightId id : weights_of(unit)) {
        mine += shard.buffers.at(id).rows * shard.buffers.at(id).columns;
        all += model.elements(id);
      }
      const double share = std::holds_alternative<ExpertsSpec>(unit) ? 1.0 / mesh.replica_ranks()
                                                                     : mine / all / mesh.context;
      work += forward_flops(model, unit, job.sequence_length) * share;
    }
  }
  return work;
}

}  // namespace

std::vector<double> work_for_a_token(const Job& job) {
  const Mesh& mesh = job.layout.mesh;
  std::vector<double> work;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Coordinates at = mesh.coordinates(rank);
    work.push_back(mesh.copy(at) == 0 ? work_at(job, at) : work[rank - mesh.tensor * mesh.columns]);
  }
  return work;
}

std::vector<StragglerWatch::Straggler> StragglerWatch::add(std::span<const double> seconds,
                                                           std::span<const double> work) {
  std::vector<double> paces;
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    if (work[rank] > 0) paces.push_back(seconds[rank] / work[rank]);
  }
  if (paces.empty()) return {};
  std::ranges::sort(paces);
  const double longest = std::ranges::max(seconds);
  cases_.resize(seconds.size());
  std::vector<Straggler> found;
  for (int rank = 0; rank < std::ssize(seconds); ++rank) {
    const double expected = paces[(paces.size() - 1) / 2] * work[rank];
    const bool is_slow = expected > 0 && seconds[rank] > kSlowdown * expected &&
                         seconds[rank] - expected > kLeastSecondsLost &&
                         seconds[rank] > kNearlyLast * longest;
    // An odd step, either way, neither makes nor breaks the case.
    auto& [evidence, named] = cases_[rank];
    evidence = std::clamp(evidence + (is_slow ? 1 : -1), 0, kSteps);
    named &= evidence > 0;
    if (evidence == kSteps && !std::exchange(named, true)) {
      found.push_back({rank, seconds[rank] / expected});
    }
  }
  return found;
}

}  // namespace shardwright
