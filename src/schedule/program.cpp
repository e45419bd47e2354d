#include "schedule/program.h"

#include <fmt/format.h>

namespace shardwright {

std::vector<Compute> prerequisites(const Program& program, Compute compute) {
  const auto [pass, stage, microbatch] = compute;
  std::vector<Compute> needed;
  if (pass == Pass::backward) needed.push_back({Pass::forward, stage, microbatch});
  const int source = pass == Pass::forward ? stage - 1 : stage + 1;
  if (source >= 0 && source < program.stages) needed.push_back({pass, source, microbatch});
  return needed;
}

Compute consumer_of(Compute compute) {
  compute.stage += compute.pass == Pass::forward ? 1 : -1;
  return compute;
}

std::string describe(Compute compute) {
  return fmt::format("{}{}.{}", compute.pass == Pass::forward ? 'F' : 'B', compute.stage,
                     compute.microbatch);
}

}  // namespace shardwright
