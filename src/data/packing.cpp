#include "data/packing.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace shardwright {
namespace {

// A binary tree over the samples, stored as a heap. Each node holds the most room below it.
class RoomTree {
 public:
  RoomTree(size_t samples, int64_t capacity)
      : leaves_(std::bit_ceil(samples)), room_(2 * leaves_, capacity) {}

  // Takes `size` positions from the first sample that has them, and returns its index.
  int64_t take(int64_t size) {
    size_t leaf = 1;
    while (leaf < leaves_) leaf = room_[2 * leaf] >= size ? 2 * leaf : 2 * leaf + 1;
    room_[leaf] -= size;
    for (size_t node = leaf / 2; node > 0; node /= 2) {
      room_[node] = std::max(room_[2 * node], room_[2 * node + 1]);
    }
    return static_cast<int64_t>(leaf - leaves_);
  }

 private:
  size_t leaves_;
  std::vector<int64_t> room_;
};

}  // namespace

Packing cut_stream(std::span<const Range> runs, int64_t capacity) {
  Packing packing;
  int64_t used = 0;
  for (Range rest : runs) {
    while (!rest.empty()) {
      const int64_t size = std::min(rest.size(), capacity - used);
      packing.runs.push_back({rest.begin, rest.begin + size});
      rest.begin += size;
      used = (used + size) % capacity;
      if (used == 0) packing.starts.push_back(std::ssize(packing.runs));
    }
  }
  if (used > 0) packing.starts.push_back(std::ssize(packing.runs));
  return packing;
}

Packing pack_first_fit(std::span<const Range> runs, int64_t capacity) {
  RoomTree room(runs.size(), capacity);
  std::vector<std::pair<int64_t, Range>> placed;
  placed.reserve(runs.size());
  for (const Range run : runs) placed.emplace_back(room.take(run.size()), run);
  std::ranges::sort(placed);
  Packing packing;
  for (const auto& [sample, run] : placed) {
    packing.runs.push_back(run);
    packing.starts.resize(sample + 2);
    packing.starts.back() = std::ssize(packing.runs);
  }
  return packing;
}

}  // namespace shardwright
