#pragma once

#include "planner/problem.h"

namespace shardwright {

/// What one microbatch puts on the busiest rank.
struct RankLoad {
  RankLoad(const Problem& problem, const Strategy& strategy, double samples);

  double tokens;        ///< Of its stripe.
  double own_tokens;    ///< Whose hidden state it has between exchanges.
  double routed = 0;    ///< Rows that it sends to the expert group, and that it receives.
  double assigned = 0;  ///< Rows that its experts take between them.
  double experts = 0;
  double qkv_width;
  double attended_width;
};

struct ActivationBytes {
  double kept = 0;     ///< From a unit's forward until its backward.
  double working = 0;  ///< More, while it runs.
};

ActivationBytes activation_bytes(const Problem& problem, const Strategy& strategy,
                                 const RankLoad& load, UnitKind kind);

}  // namespace shardwright
