#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace shardwright {

/// Memory for large buffers that is never given back, so each step reuses the pages of the last
/// instead of faulting in new ones. Taking the lowest block that fits, and merging free neighbours,
/// keeps the touched pages near the peak in use even when sizes vary. Not thread-safe.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Aligned to a cache line. Throws OutOfMemory if the system refuses more memory.
  void* allocate(size_t bytes);
  /// False if `address` did not come from this arena.
  bool release(void* address);

 private:
  struct Region {
    std::byte* start;
    size_t bytes;
    std::map<std::byte*, size_t> free;
  };
  struct Loan {
    size_t region;
    size_t bytes;
  };

  void add_region(size_t least_bytes);

  std::vector<Region> regions_;
  std::map<void*, Loan> loans_;
};

}  // namespace shardwright
