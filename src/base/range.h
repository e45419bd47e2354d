#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace shardwright {

/// The integers from `begin` up to, and not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(int64_t value) const { return begin <= value && value < end; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  Range shifted(int64_t offset) const { return {begin + offset, end + offset}; }
  auto operator<=>(const Range&) const = default;
};

inline int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

/// Part `index` of `count` items cut into `parts` runs. Sizes differ by at most one, larger first.
inline Range even_part(int64_t count, int64_t parts, int64_t index) {
  const auto edge = [&](int64_t part) {
    return part * (count / parts) + std::min(part, count % parts);
  };
  return {edge(index), edge(index + 1)};
}

}  // namespace shardwright
