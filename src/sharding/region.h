#pragma once

#include <vector>

#include "base/range.h"
#include "shardwright/sharding.h"

// The geometry of placements. Nothing here touches a tensor.
namespace shardwright::sharding {

/// A set of indices. Its runs ascend, and are neither empty nor adjacent.
using Runs = std::vector<Range>;

/// Adds a run that lies after all the others.
void append(Runs& runs, Range run);
Runs all_of(int64_t count);
int64_t size_of(const Runs& runs);
Runs overlap(const Runs& first, const Runs& second);

/// Some rows of a matrix, crossed with some columns. Every rank's share has this form, and so has
/// the overlap of two shares.
struct Region {
  Runs rows;
  Runs columns;

  Shape shape() const { return {size_of(rows), size_of(columns)}; }
};

Region overlap(const Region& first, const Region& second);

Region region_of(Grid grid, Shape shape, Placement placement, int rank);
/// For each rank in turn.
std::vector<Region> regions_of(Grid grid, Shape shape, Placement placement);

}  // namespace shardwright::sharding
