#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

namespace shardwright {

/// How a step's tokens fell on the experts.
struct ExpertLoad {
  std::vector<double> shares;  ///< Of all layers' choices. Empty for a dense model.
  double imbalance = 0;        ///< The busiest expert of any layer, over the mean.
  double balance_loss = 0;     ///< Times its weight.

  auto fields() { return std::tie(shares, imbalance, balance_loss); }
};

/// `tokens` has a count for each expert of each layer in turn.
inline ExpertLoad summarize_load(std::span<const double> tokens, int64_t experts,
                                 double balance_loss) {
  if (tokens.empty()) return {};
  const double total = std::reduce(tokens.begin(), tokens.end());
  ExpertLoad load{std::vector<double>(experts),
                  std::ranges::max(tokens) * std::ssize(tokens) / total, balance_loss};
  for (size_t index = 0; index < tokens.size(); ++index) {
    load.shares[index % experts] += tokens[index] / total;
  }
  return load;
}

}  // namespace shardwright
