#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"

namespace shardwright {

/// Runs of input positions, grouped into samples.
struct Packing {
  std::vector<Range> runs;
  /// Sample i is the runs from `starts[i]` up to `starts[i + 1]`.
  std::vector<int64_t> starts = {0};

  int64_t size() const { return std::ssize(starts) - 1; }
  std::span<const Range> sample(int64_t index) const {
    return {runs.begin() + starts[index], runs.begin() + starts[index + 1]};
  }
};

/// Lays the runs end to end and cuts them every `capacity` positions. The last sample may be short.
Packing cut_stream(std::span<const Range> runs, int64_t capacity);

/// Puts each run, whole and in turn, into the first sample with room for it, in O(n log n). No run
/// may be empty or longer than `capacity`.
Packing pack_first_fit(std::span<const Range> runs, int64_t capacity);

}  // namespace shardwright
