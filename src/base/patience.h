#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace shardwright {

/// Polls until `done` is true. It spins briefly, since a peer in step answers in microseconds, and
/// then sleeps ever longer, so that a waiting rank leaves its core to those that have work.
template <typename Predicate>
void poll_until(Predicate done) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  while (!done()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, 1ms));
    }
  }
}

}  // namespace shardwright
