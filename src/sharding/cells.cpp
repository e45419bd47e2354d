// A placement in the engine's own terms.

#include <numeric>

#include "sharding/checks.h"
#include "sharding/region.h"

namespace shardwright::sharding {

Shard shard_of(Grid grid, const MatrixSpec& spec, int rank) {
  check_grid("shard_of", grid);
  check_spec("shard_of", spec);
  if (rank < 0 || rank >= grid.ranks()) {
    throw InputError("shard_of: a {} x {} grid has no rank {}", grid.rows, grid.columns, rank);
  }
  std::vector<int> holders = {rank};
  if (spec.placement == kReplicated) {
    holders.resize(grid.ranks());
    std::iota(holders.begin(), holders.end(), 0);
  }
  const bool first = holders.front() == rank;

  const Region region = region_of(grid, spec.shape, spec.placement, rank);
  const Shape held = region.shape();
  Shard shard;
  shard.buffers[0] = {.rows = held.rows, .columns = held.columns, .kept = {0, held.rows}};
  Box local;
  for (const Range rows : region.rows) {
    local = {.rows = {local.rows.end, local.rows.end + rows.size()}};
    for (const Range columns : region.columns) {
      local.columns = {local.columns.end, local.columns.end + columns.size()};
      shard.cells.push_back({.box = {rows, columns},
                             .local = local,
                             .holders = holders,
                             .contributes = first,
                             .owned = first});
    }
  }
  return shard;
}

}  // namespace shardwright::sharding
