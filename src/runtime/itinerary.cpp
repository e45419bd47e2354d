#include "runtime/itinerary.h"

#include <algorithm>
#include <map>
#include <utility>

namespace shardwright {
namespace {

class Planner {
 public:
  Planner(const ModelSpec& model, std::span<const Unit> units, const Layout& layout,
          const Program& program)
      : model_(model), units_(units), layout_(layout), program_(program) {}

  void add(const Action& action, Itinerary& steps) const {
    if (const auto* post = std::get_if<Post>(&action)) {
      steps.emplace_back(*post);
      return;
    }
    std::vector<Itinerary> halves;
    for (const Compute& compute : computes_of(action)) halves.push_back(steps_of(compute));
    steps.emplace_back(step::Begin{action});
    take_turns(halves, steps);
    steps.emplace_back(step::End{action});
  }

 private:
  // A Scatter marks each place where a unit has added its gradients; add_reductions thins them.
  Itinerary steps_of(Compute compute) const {
    const bool forward = compute.pass == Pass::forward;
    const Range stage = layout_.stages[compute.stage];
    Itinerary steps;
    for (int64_t turn = 0; turn < stage.size(); ++turn) {
      const int unit = static_cast<int>(forward ? stage.begin + turn : stage.end - 1 - turn);
      if (compute.pass == Pass::weight_gradient) {
        steps.emplace_back(step::AddWeightGradients{unit, compute.microbatch});
      } else {
        add_phases(compute, unit, steps);
      }
      if (!forward && !program_.splits(compute)) {
        steps.emplace_back(step::Scatter{weights_of(model_.units[unit])});
      }
    }
    return steps;
  }

  void add_phases(Compute compute, int unit, Itinerary& steps) const {
    const bool forward = compute.pass == Pass::forward;
    const bool gathers = layout_.zero > 0 && (forward || units_[unit].backward_reads_matrices);
    if (gathers) steps.insert(steps.end(), {step::Gather{unit}, step::AwaitWeights{unit}});
    const int phases = static_cast<int>(units_[unit].phases.size());
    for (int turn = 0; turn < phases; ++turn) {
      steps.emplace_back(step::RunPhase{compute, unit, forward ? turn : phases - 1 - turn});
    }
    if (gathers) steps.emplace_back(step::Release{unit});
  }

  // Each half runs until it has started an exchange, and then lets the other compute.
  void take_turns(const std::vector<Itinerary>& halves, Itinerary& steps) const {
    std::vector<std::span<const Step>> rests(halves.begin(), halves.end());
    while (!std::ranges::all_of(rests, &std::span<const Step>::empty)) {
      for (std::span<const Step>& rest : rests) {
        for (bool waits = false; !waits && !rest.empty(); rest = rest.subspan(1)) {
          const auto* run = std::get_if<step::RunPhase>(&steps.emplace_back(rest.front()));
          waits = run != nullptr && communicates(exchange_after(units_, *run), layout_);
        }
      }
    }
  }

  const ModelSpec& model_;
  std::span<const Unit> units_;
  const Layout& layout_;
  const Program& program_;
};

// Moves each Gather back to the place of the one before, so that a unit's weights travel while the
// previous unit computes.
Itinerary prefetch(const Itinerary& steps) {
  const auto is_gather = [](const Step& step) {
    return std::holds_alternative<step::Gather>(step);
  };
  const auto first = std::ranges::find_if(steps, is_gather);
  Itinerary moved;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (!is_gather(*step) || step == first) moved.push_back(*step);
    if (!is_gather(*step)) continue;
    const auto next = std::find_if(step + 1, steps.end(), is_gather);
    if (next != steps.end()) moved.push_back(*next);
  }
  return moved;
}

std::map<WeightId, size_t> last_additions(const Itinerary& steps) {
  std::map<WeightId, size_t> last;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (const auto* mark = std::get_if<step::Scatter>(&steps[index])) {
      for (const WeightId id : mark->weights) last[id] = index;
    }
  }
  return last;
}

// ZeRO-1 scatters a gradient when it is finished, and higher stages each time that it grows.
// Finished gradients fill a bucket, whose sum then runs behind the rest of backward. Weights that
// other positions hold too wait for the end, the only moment that positions have in common.
Itinerary add_reductions(const Itinerary& marked, const ModelSpec& model, const Layout& layout,
                         int position) {
  const std::map<WeightId, size_t> last = last_additions(marked);
  Itinerary steps;
  step::Sum bucket;
  int64_t filled = 0;
  for (size_t index = 0; index < marked.size(); ++index) {
    const auto* mark = std::get_if<step::Scatter>(&marked[index]);
    if (mark == nullptr) {
      steps.push_back(marked[index]);
      continue;
    }
    // One unit late, which has given the bucket's own Scatters time to end.
    if (filled >= layout.bucket_size) {
      steps.emplace_back(std::exchange(bucket, {}));
      filled = 0;
    }
    step::Scatter scatter;
    for (const WeightId id : mark->weights) {
      const bool finished = last.at(id) == index;
      if (layout.zero >= (finished ? 1 : 2)) scatter.weights.push_back(id);
      if (!finished || layout.positions_of[id].size() > 1) continue;
      bucket.weights.push_back(id);
      filled += divide_up(model.elements(id), model.weights[id].of_experts
                                                  ? layout.mesh.expert_ranks()
                                                  : layout.mesh.tensor * layout.mesh.columns);
    }
    if (!scatter.weights.empty()) steps.emplace_back(std::move(scatter));
  }

  step::Sum shared;
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    const std::vector<int>& positions = layout.positions_of[id];
    if (positions.size() > 1 && std::ranges::count(positions, position) > 0) {
      shared.weights.push_back(id);
    }
  }
  steps.insert(steps.end(), {bucket, step::Meet{}, shared});
  return steps;
}

}  // namespace

Exchange exchange_after(std::span<const Unit> units, const step::RunPhase& run) {
  const std::vector<Phase>& phases = units[run.unit].phases;
  if (run.compute.pass == Pass::forward) return phases[run.phase].exchange;
  return run.phase == 0 ? Exchange::none : adjoint(phases[run.phase - 1].exchange);
}

Itinerary make_itinerary(const ModelSpec& model, std::span<const Unit> units, const Layout& layout,
                         const Program& program, int position) {
  const Planner planner(model, units, layout, program);
  Itinerary steps;
  for (const Action& action : program.actions[position]) planner.add(action, steps);
  steps = prefetch(steps);
  return program.has_backward ? add_reductions(steps, model, layout, position) : steps;
}

}  // namespace shardwright
