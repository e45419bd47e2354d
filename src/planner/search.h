#pragma once

#include "planner/choices.h"
#include "planner/estimate.h"

namespace shardwright {

struct SearchResult {
  /// Those that fit, fastest first, with only the best of each mesh.
  std::vector<Estimate> ranked;
  std::vector<Estimate> simulated;  ///< All that came close enough, whether or not they fit.
  std::optional<Estimate> leanest;  ///< If none fits: the one that is least short.
  int64_t considered = 0;
};

/// Finds the `wanted` fastest. Candidates are taken in the order of a guess at their time, and are
/// simulated unless a bound rules them out. After 20,000, it settles for the best so far.
SearchResult search(const Problem& problem, const Fixed& fixed, size_t wanted,
                    Simulations& simulations);

/// The least number of whole nodes' ranks, to within a few percent, on which some layout fits.
std::optional<int> fewest_ranks(Problem problem, Fixed fixed);

}  // namespace shardwright
