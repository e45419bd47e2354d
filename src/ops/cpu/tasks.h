#pragma once

#include <ATen/Parallel.h>

#include <atomic>

namespace shardwright {

/// Threads take the next task as they come free, so neither a long task nor a slow core holds the
/// others up.
template <typename Body>
void for_each_task(int64_t count, Body body) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
    for (int64_t task = next++; task < count; task = next++) body(task);
  });
}

}  // namespace shardwright
