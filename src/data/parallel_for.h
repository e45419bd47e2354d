#pragma once

#include <cstdint>
#include <functional>

namespace shardwright {

/// How many threads `parallel_for` may use.
int64_t worker_count();

/// Calls `work` for each index below `count`, on threads that are joined before it returns. If
/// calls throw, the exception is that of the lowest index, as in a plain loop.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace shardwright
