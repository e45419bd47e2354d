#include "data/holdout.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "data/sample_order.h"

namespace shardwright {

int64_t held_out_count(int64_t count, double fraction) {
  if (fraction == 0 || count < 2) return 0;
  return std::clamp<int64_t>(std::llround(fraction * static_cast<double>(count)), 1, count - 1);
}

Holdout hold_out_whole(const std::vector<Range>& runs, double fraction, uint64_t seed) {
  const SampleOrder order{std::ssize(runs), RandomStream(seed, "validation split").bits(0)};
  std::vector<bool> held(runs.size());
  for (int64_t left = held_out_count(order.samples, fraction); left > 0; --left) {
    held[order.at(left - 1)] = true;
  }
  Holdout result;
  for (size_t index = 0; index < runs.size(); ++index) {
    (held[index] ? result.validation : result.training).push_back(runs[index]);
  }
  return result;
}

Holdout hold_out_tail(Range run, double fraction) {
  const int64_t cut = run.end - held_out_count(run.size(), fraction);
  return {{{run.begin, cut}}, {{cut, run.end}}};
}

}  // namespace shardwright
