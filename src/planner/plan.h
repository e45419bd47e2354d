#pragma once

#include "planner/search.h"

namespace shardwright {

/// The answer to a training Problem.
struct Plan {
  Problem problem;
  SearchResult found;
  std::vector<std::string> reasons;  ///< Why the first wins, or why nothing fits.
  std::optional<int> fewest_ranks;   ///< If nothing fits.
  /// The fastest that Megatron-LM can run too, and if that is not the winner, why not.
  std::optional<Estimate> for_megatron;
  std::string megatron_note;
};

/// Throws InputError if what is fixed leaves no layout to try.
Plan make_plan(const Problem& problem, const Fixed& fixed, size_t wanted);

/// The page of `plan --html`. It has no script, and loads nothing.
std::string draw_as_html(const Plan& plan);

}  // namespace shardwright
