#include "data/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace shardwright {

int64_t worker_count() { return std::clamp<int64_t>(std::thread::hardware_concurrency(), 1, 32); }

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<int64_t> next = 0;
  const auto take_turns = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;  // Every lower index is already taken, and will finish.
      }
    }
  };
  {
    std::vector<std::jthread> threads(std::clamp<int64_t>(count - 1, 0, worker_count() - 1));
    for (std::jthread& thread : threads) thread = std::jthread(take_turns);
    take_turns();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace shardwright
