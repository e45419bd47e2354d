#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "launch/launch.h"

namespace shardwright {

/// Runs `body` in real processes. An expectation that fails in any of them fails the test.
inline std::vector<std::string> on_ranks(int ranks, const RankMain& body) {
  return run_ranks({.ranks = ranks, .threads = 1}, [&](const RankSeat& seat) {
    std::string result = body(seat);
    if (testing::Test::HasFailure()) throw Failure("an expectation failed");
    return result;
  });
}

}  // namespace shardwright
