#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "schedule/schedules.h"

namespace shardwright {

/// Cuts `costs` into `parts` runs, none empty, so that the dearest run is as cheap as possible.
std::vector<Range> balance(std::span<const double> costs, int parts);

/// Cuts `costs` into the schedule's stages. A position that has a dear stage, such as the head of a
/// small model, gets less in its others.
std::vector<Range> balance_stages(std::span<const double> costs, const Schedule& schedule);

}  // namespace shardwright
