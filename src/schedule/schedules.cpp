#include "schedule/schedules.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "schedule/add_transfers.h"
#include "schedule/generators/generators.h"
#include "schedule/verifier.h"

namespace shardwright {
namespace {

struct Schedule {
  std::string_view name;
  Generator* generator;
};

constexpr std::array kSchedules = {
    Schedule{"gpipe", gpipe},
    Schedule{"1f1b", one_forward_one_backward},
};

Program assemble(Generator* generator, int positions, int microbatches, bool has_backward) {
  Program program{.stages = positions, .microbatches = microbatches, .has_backward = has_backward};
  for (int position = 0; position < positions; ++position) {
    std::vector<Action>& actions = program.actions.emplace_back();
    for (const Compute& compute : generator(position, positions, microbatches)) {
      if (has_backward || compute.pass == Pass::forward) actions.emplace_back(compute);
    }
  }
  program = add_transfers(std::move(program));
  verify(program);
  return program;
}

}  // namespace

std::vector<std::string> schedule_names() {
  std::vector<std::string> names;
  names.reserve(kSchedules.size());
  for (const Schedule& schedule : kSchedules) names.emplace_back(schedule.name);
  return names;
}

Program training_program(std::string_view name, int positions, int microbatches) {
  const auto* schedule = std::ranges::find(kSchedules, name, &Schedule::name);
  if (schedule == kSchedules.end()) {
    throw InputError("--schedule {} is unknown; choose from {}", name,
                     fmt::join(schedule_names(), ", "));
  }
  return assemble(schedule->generator, positions, microbatches, true);
}

Program forward_program(int positions, int microbatches) {
  return assemble(gpipe, positions, microbatches, false);
}

}  // namespace shardwright
