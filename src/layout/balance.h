#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "schedule/schedules.h"

namespace shardwright {

/// As `even_part`, with sizes in proportion to `shares`. If there are enough items, none is empty.
Range weighted_part(int64_t count, std::span<const double> shares, int index);

/// Cuts `costs` into `parts` runs, none empty, so that the dearest run is as cheap as possible.
std::vector<Range> balance(std::span<const double> costs, int parts);
/// The same, with each run's cost divided by its share.
std::vector<Range> balance(std::span<const double> costs, std::span<const double> shares);

/// Cuts `costs` into the schedule's stages. A position that has a dear stage, such as the head of a
/// small model, gets less in its others.
std::vector<Range> balance_stages(std::span<const double> costs, const Schedule& schedule);

}  // namespace shardwright
