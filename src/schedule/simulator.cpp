#include "schedule/simulator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace shardwright {

Simulation::Simulation(const Program& program) : positions_(program.positions()) {
  std::vector<int> node_of(size_t{3} * program.stages * program.microbatches, -1);
  const auto entry = [&](Compute compute) -> int& {
    const size_t row = static_cast<size_t>(compute.pass) * program.stages + compute.stage;
    return node_of.at(row * program.microbatches + compute.microbatch);
  };
  const auto add_if_ready = [&](int position, const Action& action) {
    Node node{position};
    for (const Compute& compute : computes_of(action)) {
      Part& part = node.parts[node.count++] = {compute, program.splits(compute)};
      for (const Compute& needed : prerequisites(program, compute)) {
        if (entry(needed) < 0) return false;
        if (nodes_[entry(needed)].position != position) part.source = entry(needed);
      }
    }
    for (const Part& part : node.used()) entry(part.compute) = static_cast<int>(nodes_.size());
    if (node.count > 0) nodes_.push_back(node);
    return true;
  };

  std::vector<size_t> next(positions_);
  for (bool moved = true; std::exchange(moved, false);) {
    for (int position = 0; position < positions_; ++position) {
      const std::vector<Action>& actions = program.actions[position];
      for (size_t& index = next[position];
           index < actions.size() && add_if_ready(position, actions[index]); ++index) {
        moved = true;
      }
    }
  }
  for (int position = 0; position < positions_; ++position) {
    if (next[position] == program.actions[position].size()) continue;
    throw Failure("the schedule can never run {}, whose input comes later",
                  describe(program, program.actions[position][next[position]]));
  }
}

template <typename Visit>
void Simulation::run(std::span<const Durations> stages, double transfer, Visit visit) const {
  std::vector<double> ends;
  ends.reserve(nodes_.size());
  std::vector<double> free_at(positions_);
  for (const Node& node : nodes_) {
    double start = free_at[node.position];
    double duration = 0;
    for (const auto& [compute, is_split, source] : node.used()) {
      if (source >= 0) start = std::max(start, ends[source] + transfer);
      const Durations& stage = stages[compute.stage];
      if (compute.pass == Pass::forward) duration += stage.forward;
      if (compute.pass == Pass::backward) duration += stage.input_gradient;
      if (compute.pass != Pass::forward && !is_split) duration += stage.weight_gradient;
      if (node.count == 2) duration -= stage.hidden_in_pair / 2;
    }
    ends.push_back(free_at[node.position] = start + duration);
    visit(node, Slot{node.position, start, ends.back()});
  }
}

double Simulation::length(std::span<const Durations> stages, double transfer) const {
  double last = 0;
  run(stages, transfer, [&](const Node&, const Slot& slot) { last = std::max(last, slot.end); });
  return last;
}

Slots Simulation::slots(std::span<const Durations> stages, double transfer) const {
  Slots all;
  run(stages, transfer, [&](const Node& node, const Slot& slot) {
    for (const Part& part : node.used()) all[part.compute] = slot;
  });
  return all;
}

std::vector<double> Simulation::most_held(std::span<const double> of_stages) const {
  std::vector<double> held(positions_);
  std::vector<double> most(positions_);
  for (const Node& node : nodes_) {
    for (const Part& part : node.used()) {
      const double amount = of_stages[part.compute.stage];
      if (part.compute.pass == Pass::forward) {
        most[node.position] = std::max(most[node.position], held[node.position] += amount);
      } else if (!part.is_split) {
        held[node.position] -= amount;
      }
    }
  }
  return most;
}

Slots simulate(const Program& program, Durations durations) {
  return Simulation(program).slots(std::vector(program.stages, durations), 0);
}

StepShape measure_step(const Program& program, Durations costs) {
  // Whole costs add up exactly, so the division into stages comes last.
  const double stages_in_share = static_cast<double>(program.stages) / program.positions();
  const Simulation simulation(program);
  StepShape shape{simulation.slots(std::vector(program.stages, costs), 0)};
  for (auto& [compute, slot] : shape.slots) {
    slot.start /= stages_in_share;
    slot.end /= stages_in_share;
    shape.length = std::max(shape.length, slot.end);
  }
  const double work = costs.forward + costs.input_gradient + costs.weight_gradient;
  shape.idle = std::max(0.0, shape.length - program.microbatches * work);
  shape.peak_activations =
      std::ranges::max(simulation.most_held(std::vector(program.stages, 1.0))) / stages_in_share;
  return shape;
}

}  // namespace shardwright
