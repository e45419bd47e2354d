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

struct Kind {
  std::string_view name;
  Generator* generator;
  int chunks = 1;
  bool takes_any_chunks = false;
  int copies = 1;  // Of the model.
};

constexpr std::array kKinds = {
    Kind{"gpipe", gpipe},
    Kind{"1f1b", one_forward_one_backward},
    Kind{.name = "interleaved", .generator = interleaved, .chunks = 2, .takes_any_chunks = true},
    Kind{"zb-h1", zero_bubble_h1},
    Kind{.name = "zb-v", .generator = zero_bubble_v, .chunks = 2},
    Kind{.name = "dualpipe", .generator = dualpipe, .chunks = 2, .copies = 2},
    Kind{.name = "dualpipe-v", .generator = dualpipe_v, .chunks = 2},
};

const Kind& kind_named(std::string_view name) {
  const auto* kind = std::ranges::find(kKinds, name, &Kind::name);
  if (kind != kKinds.end()) return *kind;
  throw InputError("--schedule {} is unknown; choose from {}", name,
                   fmt::join(schedule_names(), ", "));
}

std::vector<Action> generate(const Schedule& schedule, int position, int microbatches) {
  return kind_named(schedule.name)
      .generator(position, {schedule.positions, schedule.chunks, microbatches});
}

Program assemble(const Schedule& schedule, int microbatches, bool has_backward) {
  Program program{schedule.stages(), microbatches, has_backward};
  for (int position = 0; position < schedule.positions; ++position) {
    std::vector<Action>& actions = program.actions.emplace_back();
    for (const Action& action : generate(schedule, position, microbatches)) {
      // Leaving work out only lifts constraints, so what remains is still a valid order.
      std::vector<Compute> wanted = computes_of(action);
      std::erase_if(wanted, [&](Compute compute) {
        return compute.microbatch >= microbatches ||
               (!has_backward && compute.pass != Pass::forward);
      });
      if (wanted.size() == 2 && schedule.keeps_pairs) {
        actions.push_back(action);
      } else {
        actions.insert(actions.end(), wanted.begin(), wanted.end());
      }
      if (!wanted.empty() && wanted.front().pass == Pass::weight_gradient) {
        program.split_backwards.insert(wanted.front().as(Pass::backward));
      }
    }
  }
  return program;
}

Program complete(Program program) {
  program = add_transfers(std::move(program));
  verify(program);
  return program;
}

}  // namespace

std::vector<std::string> schedule_names() {
  std::vector<std::string> names;
  names.reserve(kKinds.size());
  for (const Kind& kind : kKinds) names.emplace_back(kind.name);
  return names;
}

int Schedule::stages() const { return positions * chunks / kind_named(name).copies; }

std::vector<int> Schedule::stages_at(int position) const {
  std::set<int> held;
  for (const Action& action : generate(*this, position, kind_named(name).copies)) {
    for (const Compute& compute : computes_of(action)) held.insert(compute.stage);
  }
  return {held.begin(), held.end()};
}

Program Schedule::training_program(int microbatches) const {
  return complete(order_of_work(microbatches));
}

Program Schedule::order_of_work(int microbatches) const {
  return assemble(*this, microbatches, true);
}

Program Schedule::forward_program(int microbatches) const {
  return complete(assemble(*this, microbatches, false));
}

Schedule choose_schedule(std::string_view name, int positions, std::optional<int> chunks,
                         bool keeps_pairs) {
  const Kind& kind = kind_named(name);
  if (chunks && *chunks != kind.chunks && !kind.takes_any_chunks) {
    throw InputError(
        "--schedule {} puts {} on each rank, not --chunks {}; leave --chunks out, or use "
        "--schedule interleaved",
        name, kind.chunks == 1 ? "one stage" : "two stages", *chunks);
  }
  if (positions % kind.copies != 0) {
    throw InputError(
        "--schedule {} feeds the pipeline from both ends, so it needs an even --pp, not {}; use "
        "{}--pp {}, or --schedule dualpipe-v, which takes any",
        name, positions, positions > 1 ? fmt::format("--pp {} or ", positions - 1) : "",
        positions + 1);
  }
  return {std::string(name), positions, chunks.value_or(kind.chunks), keeps_pairs};
}

}  // namespace shardwright
