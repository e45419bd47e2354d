#include "schedule/program.h"

#include <fmt/format.h>

namespace shardwright {

std::vector<Compute> computes_of(const Action& action) {
  if (const auto* compute = std::get_if<Compute>(&action)) return {*compute};
  if (const auto* pair = std::get_if<Pair>(&action)) return {pair->forward, pair->backward};
  return {};
}

std::vector<Compute> prerequisites(const Program& program, Compute compute) {
  const auto [pass, stage, microbatch] = compute;
  if (pass == Pass::weight_gradient) return {compute.as(Pass::backward)};
  std::vector<Compute> needed;
  if (pass == Pass::backward) needed.push_back(compute.as(Pass::forward));
  const int source = pass == Pass::forward ? stage - 1 : stage + 1;
  if (source >= 0 && source < program.stages) needed.push_back({pass, source, microbatch});
  return needed;
}

std::optional<Compute> consumer_of(const Program& program, Compute compute) {
  if (compute.pass == Pass::weight_gradient) return std::nullopt;
  compute.stage += compute.pass == Pass::forward ? 1 : -1;
  if (compute.stage < 0 || compute.stage == program.stages) return std::nullopt;
  return compute;
}

char letter_of(const Program& program, Compute compute) {
  if (compute.pass == Pass::backward) return program.splits(compute) ? 'I' : 'B';
  return compute.pass == Pass::forward ? 'F' : 'W';
}

std::string describe(const Program& program, const Action& action) {
  std::string text;
  for (const Compute& compute : computes_of(action)) {
    text += fmt::format("{}{}{}.{}", text.empty() ? "" : "&", letter_of(program, compute),
                        compute.stage, compute.microbatch);
  }
  return text;
}

}  // namespace shardwright
