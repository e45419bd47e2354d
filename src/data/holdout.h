#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"

namespace shardwright {

/// Both halves keep the order that the runs had.
struct Holdout {
  std::vector<Range> training;
  std::vector<Range> validation;
};

/// `fraction` of `count`, but at least one and leaving at least one. Zero if the fraction is zero
/// or there is only one.
int64_t held_out_count(int64_t count, double fraction);

/// Holds out whole runs, chosen by the seed.
Holdout hold_out_whole(const std::vector<Range>& runs, double fraction, uint64_t seed);

/// Holds out the end of one run.
Holdout hold_out_tail(Range run, double fraction);

}  // namespace shardwright
