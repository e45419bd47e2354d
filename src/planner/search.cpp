#include "planner/search.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "layout/balance.h"

namespace shardwright {
namespace {

constexpr int kMostPlannedRanks = 1 << 20;
constexpr size_t kMostSimulated = 20000;

// A candidate without its schedule, and the least that any schedule could make of it.
struct Prospect {
  Candidate candidate;
  double work = 0;  // In seconds, as are the next two.
  double closing = 0;
  double likely = 0;  // Not a bound. Trying good ones first makes the bounds bite sooner.
  double bytes = 0;
};

class Search {
 public:
  Search(const Problem& problem, const Fixed& fixed, size_t wanted, Simulations& simulations)
      : problem_(problem), fixed_(fixed), wanted_(wanted), simulations_(simulations) {
    for (const UnitKind kind : problem.shape.units) ++counts_[static_cast<size_t>(kind)];
  }

  SearchResult run() {
    std::deque<Prospect> settings;
    std::vector<std::pair<double, size_t>> order;
    for_each_setting(problem_, fixed_, [&](const Candidate& candidate) {
      settings.push_back(bound(candidate, cost_units(problem_, candidate)));
      order.emplace_back(settings.back().likely, order.size());
    });
    result_.considered = std::ssize(settings);
    std::ranges::sort(order);
    for (const auto& [likely, index] : order) {
      if (result_.simulated.size() > kMostSimulated && result_.ranked.size() == wanted_) break;
      Candidate& setting = settings[index].candidate;
      const Mesh& mesh = setting.strategy.mesh;
      // No smaller microbatch does less work.
      if (settings[index].work >= time_to_beat(mesh)) continue;
      for (const int64_t size : micro_batches_for(problem_, fixed_, mesh)) {
        setting.micro_batch = size;
        try_setting(setting);
      }
    }
    if (result_.ranked.empty()) find_leanest();
    for (Estimate& each : result_.ranked) try_other_cuts(each);
    std::ranges::stable_sort(result_.ranked, {}, &Estimate::step_seconds);
    return std::move(result_);
  }

 private:
  // As if the model were cut perfectly, and the pipeline were never idle.
  Prospect bound(const Candidate& candidate, const UnitCosts& units) const {
    const Strategy& strategy = candidate.strategy;
    const double positions = strategy.mesh.pipeline;
    UnitCost mean;
    for (size_t kind = 0; kind < kUnitKinds; ++kind)
      mean.add(units[kind], counts_[kind] / positions);
    if (problem_.shape.is_tied) {
      mean.parameters.dense -=
          units[static_cast<size_t>(UnitKind::head)].parameters.dense / positions;
    }
    const auto microbatches = static_cast<double>(count_microbatches(problem_, candidate));
    const bool may_pair = problem_.software.is_shardwright && (positions > 1 || fixed_.schedule);
    const double each = mean.seconds.total() - (may_pair ? mean.durations.hidden_in_pair : 0);
    const double work = jitter_factor(problem_) * microbatches * each;
    const double closing = closing_seconds(problem_, strategy, mean, INFINITY).total();
    // Every schedule keeps at least this many microbatches under way, on average over positions.
    const double held = microbatches > 1 ? std::min(microbatches, positions) / 2 : 0;
    return {
        candidate, work, closing,
        work * (1 + (positions - 1) / 4 / divide_up(problem_.global_batch, strategy.mesh.data)) +
            closing / 2,
        state_bytes(problem_, strategy, mean).total() + held * mean.kept_bytes +
            mean.working_bytes / positions};
  }

  double time_to_beat() const {
    return result_.ranked.size() < wanted_ ? INFINITY : result_.ranked.back().step_seconds();
  }

  auto best_on(const Mesh& mesh) {
    return std::ranges::find(result_.ranked, mesh,
                             [](const Estimate& each) { return each.candidate.strategy.mesh; });
  }

  double time_to_beat(const Mesh& mesh) {
    const auto best = best_on(mesh);
    return best == result_.ranked.end() ? time_to_beat() : best->step_seconds();
  }

  const std::optional<StageMap>& map_for(const Schedule& schedule) {
    const auto [entry, is_new] = maps_.try_emplace(
        {schedule.name, schedule.positions, schedule.chunks, schedule.keeps_pairs});
    if (is_new && fixed_.stage_units.empty()) entry->second = usual_stage_map(problem_, schedule);
    if (is_new && !fixed_.stage_units.empty()) {
      entry->second.emplace(
          problem_.shape, schedule,
          cut_as_told(fixed_.stage_units, std::ssize(problem_.shape.units), schedule));
    }
    return entry->second;
  }

  void try_setting(const Candidate& setting) {
    if (bound(setting, cost_units(problem_, setting)).work >= time_to_beat(setting.strategy.mesh))
      return;
    std::optional<std::vector<const StageMap*>> maps;
    for (const Candidate& candidate : memory_savings(setting, fixed_)) {
      const UnitCosts units = cost_units(problem_, candidate);
      Prospect prospect = bound(candidate, units);
      if (prospect.bytes > problem_.cluster.memory_bytes()) {
        if (result_.ranked.empty() && prospect.bytes < 1.5 * least_bytes_) {
          least_bytes_ = std::min(least_bytes_, prospect.bytes);
          too_large_.push_back(std::move(prospect));
        }
      } else if (prospect.work + prospect.closing < time_to_beat(candidate.strategy.mesh)) {
        if (!maps) maps = promising_maps(setting);
        if (maps->empty()) return;
        try_maps(prospect, units, *maps);
      }
    }
  }

  std::vector<const StageMap*> promising_maps(const Candidate& setting) {
    const UnitCosts units = cost_units(problem_, setting);
    const Mesh& mesh = setting.strategy.mesh;
    std::vector<const StageMap*> maps;
    for (const Schedule& schedule : schedules_for(problem_, fixed_, mesh)) {
      const std::optional<StageMap>& map = map_for(schedule);
      if (map && StepModel(problem_, setting, units, *map).least_seconds() < time_to_beat(mesh))
        maps.push_back(&*map);
    }
    return maps;
  }

  void try_maps(const Prospect& prospect, const UnitCosts& units,
                std::span<const StageMap* const> maps) {
    Candidate candidate = prospect.candidate;
    Strategy& strategy = candidate.strategy;
    for (const StageMap* map : maps) {
      strategy.schedule = map->schedule.name;
      strategy.chunks =
          strategy.schedule == "interleaved" ? std::optional(map->schedule.chunks) : std::nullopt;
      if (!fixed_.accepts(candidate)) continue;
      const StepModel model(problem_, candidate, units, *map);
      if (model.least_seconds() + prospect.closing < time_to_beat(strategy.mesh))
        consider(model.estimate(simulations_));
    }
  }

  void consider(const Estimate& found) {
    result_.simulated.push_back(found);
    const Mesh& mesh = found.candidate.strategy.mesh;
    if (!found.fits(problem_) || found.step_seconds() >= time_to_beat(mesh)) return;
    std::vector<Estimate>& ranked = result_.ranked;
    if (const auto beaten = best_on(mesh); beaten != ranked.end()) ranked.erase(beaten);
    ranked.insert(
        std::ranges::upper_bound(ranked, found.step_seconds(), {}, &Estimate::step_seconds), found);
    if (ranked.size() > wanted_) ranked.pop_back();
  }

  void find_leanest() {
    const auto bytes = [](const Estimate& each) { return each.bytes.total(); };
    std::ranges::sort(too_large_, {}, &Prospect::bytes);
    double least = INFINITY;
    size_t seen = 0;
    for (const Prospect& prospect : too_large_) {
      for (; seen < result_.simulated.size(); ++seen)
        least = std::min(least, bytes(result_.simulated[seen]));
      if (prospect.bytes >= least || seen > kMostSimulated) break;
      try_maps(prospect, cost_units(problem_, prospect.candidate),
               promising_maps(prospect.candidate));
    }
    if (result_.ranked.empty() && !result_.simulated.empty()) {
      result_.leanest = *std::ranges::min_element(result_.simulated, {}, bytes);
    }
  }

  // The engine cuts by FLOPs, which leaves out exchanges, memory traffic and recomputation.
  void try_other_cuts(Estimate& best) {
    Candidate candidate = best.candidate;
    Strategy& strategy = candidate.strategy;
    if (!problem_.software.is_shardwright || strategy.mesh.pipeline == 1 ||
        !strategy.stage_units.empty())
      return;
    const UnitCosts units = cost_units(problem_, candidate);
    std::vector<double> seconds;
    seconds.reserve(problem_.shape.units.size());
    for (const UnitKind kind : problem_.shape.units)
      seconds.push_back(units[static_cast<size_t>(kind)].seconds.total());
    for (const Range stage : balance_stages(seconds, schedule_of(strategy)))
      strategy.stage_units.push_back(stage.size());
    const Estimate other = estimate(problem_, candidate, simulations_);
    // A long list of stages is not worth less.
    if (other.fits(problem_) && fixed_.accepts(candidate) &&
        other.step_seconds() < 0.99 * best.step_seconds())
      best = other;
  }

  const Problem& problem_;
  const Fixed& fixed_;
  size_t wanted_;
  Simulations& simulations_;
  std::array<double, kUnitKinds> counts_{};
  std::vector<Prospect> too_large_;  // The leanest of them, for as long as nothing fits.
  double least_bytes_ = INFINITY;
  std::map<std::tuple<std::string, int, int, bool>, std::optional<StageMap>> maps_;
  SearchResult result_;
};

}  // namespace

SearchResult search(const Problem& problem, const Fixed& fixed, size_t wanted,
                    Simulations& simulations) {
  return Search(problem, fixed, wanted, simulations).run();
}

std::optional<int> fewest_ranks(Problem problem, Fixed fixed) {
  // What takes the least memory on any mesh, which spares trying the rest.
  fixed.data.reset();
  fixed.recompute = fixed.recompute.value_or(Recompute::full);
  fixed.micro_batch = fixed.micro_batch.value_or(1);
  if (!fixed.chunks) fixed.schedule = fixed.schedule.value_or("1f1b");
  const double state = problem.shape.parameters() * (8 + problem.moment_bytes);
  const auto node = static_cast<int64_t>(problem.cluster.node_gpus);
  const auto least =
      static_cast<int64_t>(std::min(1e9, state / problem.cluster.memory_bytes())) + 1;
  Simulations simulations;
  for (int64_t ranks = least;
       ranks <= std::min<int64_t>(kMostPlannedRanks, 64 * std::max(least, node));
       ranks += 1 + ranks / 32) {
    if (ranks > node) ranks = divide_up(ranks, node) * node;
    problem.ranks = static_cast<int>(ranks);
    if (!search(problem, fixed, 1, simulations).ranked.empty()) return problem.ranks;
  }
  return std::nullopt;
}

}  // namespace shardwright
