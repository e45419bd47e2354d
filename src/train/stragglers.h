#pragma once

#include <span>
#include <vector>

#include "runtime/job.h"

namespace shardwright {

/// For each rank, the operations that it spends on a token. Shares differ, so times do too.
std::vector<double> work_for_a_token(const Job& job);

/// Finds ranks that, step after step, are slow for their work and hold the others up.
class StragglerWatch {
 public:
  struct Straggler {
    int rank = 0;
    double slowdown = 1;  ///< Against the median rank.
  };
  static constexpr int kSteps = 10;

  /// Takes each rank's time spent computing, and its work. Returns a straggler once in a spell.
  std::vector<Straggler> add(std::span<const double> seconds, std::span<const double> work);

 private:
  struct Case {
    int evidence = 0;
    bool named = false;
  };
  std::vector<Case> cases_;
};

}  // namespace shardwright
