#include "schedule/simulator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"

namespace shardwright {
namespace {

std::optional<double> ready_time(const Program& program, const std::map<Compute, Slot>& slots,
                                 Compute compute) {
  double time = 0;
  for (const Compute& needed : prerequisites(program, compute)) {
    const auto slot = slots.find(needed);
    if (slot == slots.end()) return std::nullopt;
    time = std::max(time, slot->second.end);
  }
  return time;
}

}  // namespace

std::map<Compute, Slot> simulate(const Program& program, Durations durations) {
  const int positions = static_cast<int>(program.actions.size());
  std::map<Compute, Slot> slots;
  std::vector<size_t> next(positions);
  std::vector<double> free_at(positions);
  for (bool moved = true; std::exchange(moved, false);) {
    for (int position = 0; position < positions; ++position) {
      for (size_t& index = next[position]; index < program.actions[position].size(); ++index) {
        const auto* compute = std::get_if<Compute>(&program.actions[position][index]);
        if (compute == nullptr) continue;
        const std::optional<double> ready = ready_time(program, slots, *compute);
        if (!ready) break;
        const double start = std::max(*ready, free_at[position]);
        free_at[position] =
            start + (compute->pass == Pass::forward ? durations.forward : durations.backward);
        slots[*compute] = {position, start, free_at[position]};
        moved = true;
      }
    }
  }
  for (int position = 0; position < positions; ++position) {
    if (next[position] == program.actions[position].size()) continue;
    throw Failure("the schedule can never run {}, whose input comes later",
                  describe(std::get<Compute>(program.actions[position][next[position]])));
  }
  return slots;
}

}  // namespace shardwright
