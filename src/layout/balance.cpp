#include "layout/balance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace shardwright {
namespace {

// Roughly a step's length: the busiest position sets the pace, and the dearest stage the time to
// fill and drain. Ties go to the more even loads.
std::pair<double, double> slowness(std::span<const double> costs, const std::vector<Range>& stages,
                                   const std::vector<std::vector<int>>& stages_at) {
  constexpr double kUsualMicrobatchesPerPosition = 4;
  double busiest = 0;
  double dearest = 0;
  double squares = 0;
  for (const std::vector<int>& held : stages_at) {
    double load = 0;
    for (const int stage : held) {
      const auto units = costs.subspan(stages[stage].begin, stages[stage].size());
      const double cost = std::accumulate(units.begin(), units.end(), 0.0);
      dearest = std::max(dearest, cost);
      load += cost;
    }
    busiest = std::max(busiest, load);
    squares += load * load;
  }
  return {kUsualMicrobatchesPerPosition * busiest + dearest, squares};
}

}  // namespace

Range weighted_part(int64_t count, std::span<const double> shares, int index) {
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  Range part;
  double so_far = 0;
  for (int each = 0; each <= index; ++each) {
    so_far += shares[each];
    const int64_t end = std::max<int64_t>(std::llround(count * so_far / total), part.end + 1);
    part = {part.end, std::min(end, count - (std::ssize(shares) - 1 - each))};
  }
  return part;
}

std::vector<Range> balance(std::span<const double> costs, int parts) {
  return balance(costs, std::vector<double>(parts, 1));
}

std::vector<Range> balance(std::span<const double> costs, std::span<const double> shares) {
  const int parts = static_cast<int>(shares.size());
  const int64_t count = std::ssize(costs);
  std::vector<double> before(count + 1);
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);

  // best[part][end]: the best way to cut the first `end` items into `part` runs. Ties on the
  // dearest run go to the most even cut.
  struct Cut {
    double dearest = std::numeric_limits<double>::infinity();
    double squares = 0;
    int64_t last_begin = 0;
  };
  std::vector best(parts + 1, std::vector<Cut>(count + 1));
  best[0][0].dearest = 0;
  for (int part = 1; part <= parts; ++part) {
    for (int64_t end = part; end <= count; ++end) {
      Cut& kept = best[part][end];
      for (int64_t begin = end - 1; begin >= part - 1; --begin) {
        const double cost = (before[end] - before[begin]) / shares[part - 1];
        if (cost > kept.dearest) break;
        const Cut& rest = best[part - 1][begin];
        const Cut cut{std::max(rest.dearest, cost), rest.squares + cost * cost, begin};
        if (std::pair(cut.dearest, cut.squares) <= std::pair(kept.dearest, kept.squares))
          kept = cut;
      }
    }
  }

  std::vector<Range> runs(parts);
  int64_t end = count;
  for (int part = parts; part > 0; --part) {
    runs[part - 1] = {best[part][end].last_begin, end};
    end = runs[part - 1].begin;
  }
  return runs;
}

std::vector<Range> balance_stages(std::span<const double> costs, const Schedule& schedule) {
  std::vector<Range> stages = balance(costs, schedule.stages());
  if (schedule.chunks == 1) return stages;
  std::vector<std::vector<int>> stages_at(schedule.positions);
  for (int position = 0; position < schedule.positions; ++position) {
    stages_at[position] = schedule.stages_at(position);
  }

  // Moves one edge by one unit, for as long as that helps.
  for (bool improved = true; std::exchange(improved, false);) {
    for (size_t stage = 1; stage < stages.size(); ++stage) {
      for (const int shift : {-1, 1}) {
        std::vector<Range> moved = stages;
        moved[stage - 1].end = moved[stage].begin += shift;
        if (moved[stage - 1].empty() || moved[stage].empty()) continue;
        if (slowness(costs, moved, stages_at) >= slowness(costs, stages, stages_at)) continue;
        stages = std::move(moved);
        improved = true;
      }
    }
  }
  return stages;
}

}  // namespace shardwright
