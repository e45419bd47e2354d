#include "schedule/simulator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"

namespace shardwright {
namespace {

std::optional<double> ready_time(const Program& program, const Slots& slots, const Action& action) {
  double time = 0;
  for (const Compute& compute : computes_of(action)) {
    for (const Compute& needed : prerequisites(program, compute)) {
      const auto slot = slots.find(needed);
      if (slot == slots.end()) return std::nullopt;
      time = std::max(time, slot->second.end);
    }
  }
  return time;
}

double duration_of(const Program& program, const Action& action, Durations durations) {
  double sum = 0;
  for (const Compute& compute : computes_of(action)) {
    const char letter = letter_of(program, compute);
    if (letter == 'F') sum += durations.forward;
    if (letter == 'B' || letter == 'I') sum += durations.input_gradient;
    if (letter == 'B' || letter == 'W') sum += durations.weight_gradient;
  }
  return sum;
}

int most_stage_activations(const Program& program, int position) {
  int held = 0;
  int most = 0;
  for (const Action& action : program.actions[position]) {
    for (const Compute& compute : computes_of(action)) {
      if (compute.pass == Pass::forward) {
        most = std::max(most, ++held);
      } else if (!program.splits(compute)) {
        --held;
      }
    }
  }
  return most;
}

}  // namespace

Slots simulate(const Program& program, Durations durations) {
  Slots slots;
  std::vector<size_t> next(program.positions());
  std::vector<double> free_at(program.positions());
  for (bool moved = true; std::exchange(moved, false);) {
    for (int position = 0; position < program.positions(); ++position) {
      for (size_t& index = next[position]; index < program.actions[position].size(); ++index) {
        const Action& action = program.actions[position][index];
        const std::optional<double> ready = ready_time(program, slots, action);
        if (!ready) break;
        const double start = std::max(*ready, free_at[position]);
        free_at[position] = start + duration_of(program, action, durations);
        for (const Compute& compute : computes_of(action)) {
          slots[compute] = {position, start, free_at[position]};
        }
        moved = true;
      }
    }
  }
  for (int position = 0; position < program.positions(); ++position) {
    if (next[position] == program.actions[position].size()) continue;
    throw Failure("the schedule can never run {}, whose input comes later",
                  describe(program, program.actions[position][next[position]]));
  }
  return slots;
}

StepShape measure_step(const Program& program, Durations costs) {
  // Whole costs add up exactly, so the division into stages comes last.
  const double stages_in_share = static_cast<double>(program.stages) / program.positions();
  StepShape shape{simulate(program, costs)};
  for (auto& [compute, slot] : shape.slots) {
    slot.start /= stages_in_share;
    slot.end /= stages_in_share;
    shape.length = std::max(shape.length, slot.end);
  }
  const double work = costs.forward + costs.input_gradient + costs.weight_gradient;
  shape.idle = std::max(0.0, shape.length - program.microbatches * work);
  for (int position = 0; position < program.positions(); ++position) {
    shape.peak_activations = std::max(shape.peak_activations,
                                      most_stage_activations(program, position) / stages_in_share);
  }
  return shape;
}

}  // namespace shardwright
