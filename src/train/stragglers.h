#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/job.h"

namespace shardwright {

/// For each rank, the operations that it spends on a token. Shares differ, so times do too.
std::vector<double> work_for_a_token(const Job& job);

/// Finds a rank that, step after step, is slow for its work and holds the others up.
class StragglerWatch {
 public:
  struct Straggler {
    int rank = 0;
    double slowdown = 1;  ///< Against the median of the others.
  };
  static constexpr int kSteps = 10;

  /// Takes each rank's time spent computing, and its work. Returns a straggler once in a spell.
  std::optional<Straggler> add(std::span<const double> seconds, std::span<const double> work);

 private:
  int suspect_ = 0;
  int evidence_ = 0;
  bool named_ = false;
};

}  // namespace shardwright
