#include "sharding/region.h"

#include <algorithm>

namespace shardwright::sharding {
namespace {

Runs even_run(int64_t count, int parts, int index) {
  Runs runs;
  append(runs, even_part(count, parts, index % parts));
  return runs;
}

Runs cyclic_runs(int64_t count, int64_t block, int parts, int index) {
  block = std::min(block, count);  // A larger one means the same, and could overflow.
  Runs runs;
  for (int64_t begin = index * block; begin < count; begin += parts * block) {
    append(runs, {begin, std::min(begin + block, count)});
  }
  return runs;
}

}  // namespace

void append(Runs& runs, Range run) {
  if (run.empty()) return;
  if (!runs.empty() && runs.back().end == run.begin) {
    runs.back().end = run.end;
  } else {
    runs.push_back(run);
  }
}

Runs all_of(int64_t count) { return even_run(count, 1, 0); }

int64_t size_of(const Runs& runs) {
  int64_t size = 0;
  for (const Range run : runs) size += run.size();
  return size;
}

Runs overlap(const Runs& first, const Runs& second) {
  Runs shared;
  auto one = first.begin();
  auto other = second.begin();
  while (one != first.end() && other != second.end()) {
    append(shared, one->within(*other));
    ++(one->end < other->end ? one : other);
  }
  return shared;
}

Region overlap(const Region& first, const Region& second) {
  return {overlap(first.rows, second.rows), overlap(first.columns, second.columns)};
}

Region region_of(Grid grid, Shape shape, Placement placement, int rank) {
  const int i = rank / grid.columns;
  const int j = rank % grid.columns;
  const auto block = [&](int row, int column) {
    return Region{even_run(shape.rows, grid.rows, row),
                  even_run(shape.columns, grid.columns, column)};
  };
  switch (placement.kind) {
    case Placement::Kind::replicated:
      return {all_of(shape.rows), all_of(shape.columns)};
    case Placement::Kind::rows:
      return {even_run(shape.rows, grid.ranks(), rank), all_of(shape.columns)};
    case Placement::Kind::columns:
      return {all_of(shape.rows), even_run(shape.columns, grid.ranks(), rank)};
    case Placement::Kind::blocks:
      return block(i, j);
    case Placement::Kind::skewed_left:
      return block(i, i + j);
    case Placement::Kind::skewed_up:
      return block(i + j, j);
    case Placement::Kind::block_cyclic:
      return {cyclic_runs(shape.rows, placement.block.rows, grid.rows, i),
              cyclic_runs(shape.columns, placement.block.columns, grid.columns, j)};
  }
  throw InputError("sharding: {} is not a kind of placement", static_cast<int>(placement.kind));
}

std::vector<Region> regions_of(Grid grid, Shape shape, Placement placement) {
  std::vector<Region> regions(grid.ranks());
  for (int rank = 0; rank < grid.ranks(); ++rank) {
    regions[rank] = region_of(grid, shape, placement, rank);
  }
  return regions;
}

}  // namespace shardwright::sharding
