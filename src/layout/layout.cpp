#include "layout/layout.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace shardwright {
namespace {

void check_tensor_ranks(const ModelSpec& model, int ranks) {
  int64_t most = ranks;
  const WeightSpec* tightest = nullptr;
  for (const WeightSpec& weight : model.weights) {
    // Every dimension that is cut anywhere cuts the rows of some weight.
    const Dimension& rows = weight.segments.front().rows;
    if (rows.split && rows.items < most) {
      most = rows.items;
      tightest = &weight;
    }
  }
  if (tightest == nullptr) return;
  const WeightSpec::Segment& segment = tightest->segments.front();
  throw InputError(
      "--tp {} is too many: {} has only {} {} to share out; use --tp {} or less, and --pp or --dp "
      "for the other ranks",
      ranks, model.tensors[segment.tensor].name, most, segment.rows.width > 1 ? "heads" : "rows",
      most);
}

}  // namespace

std::vector<Range> balance(std::span<const double> costs, int parts) {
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
      for (int64_t begin = part - 1; begin < end; ++begin) {
        const double cost = before[end] - before[begin];
        const Cut& rest = best[part - 1][begin];
        const Cut cut{std::max(rest.dearest, cost), rest.squares + cost * cost, begin};
        Cut& kept = best[part][end];
        if (std::pair(cut.dearest, cut.squares) < std::pair(kept.dearest, kept.squares)) kept = cut;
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

Layout make_layout(const ModelSpec& model, Mesh mesh, std::string schedule,
                   int64_t sequence_length) {
  check_tensor_ranks(model, mesh.tensor);
  if (mesh.pipeline > std::ssize(model.units)) {
    throw InputError(
        "--pp {} is too many: the model has only {} units (the embedding, each attention, each "
        "MLP and the head); use --pp {} or less",
        mesh.pipeline, model.units.size(), model.units.size());
  }
  std::vector<double> costs;
  costs.reserve(model.units.size());
  for (const UnitSpec& unit : model.units) {
    costs.push_back(forward_flops(model, unit, sequence_length));
  }
  return {mesh, balance(costs, mesh.pipeline), std::move(schedule)};
}

}  // namespace shardwright
