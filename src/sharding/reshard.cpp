// Apart from the replicated one, every placement gives each element one holder. So a rank's new
// share is tiled by its overlaps with all the old ones, and one collective brings them together.

#include "sharding/checks.h"
#include "sharding/groups.h"
#include "sharding/piece.h"

namespace shardwright::sharding {
namespace {

std::vector<Region> overlaps(const Region& mine, std::vector<Region> others) {
  for (Region& other : others) other = overlap(mine, other);
  return others;
}

void gather_shares(Communicator& group, const Piece& old, const std::vector<Region>& sources,
                   const Piece& fresh) {
  const Counts counts = counts_of(sources);
  const at::Tensor received = empty_packed(counts, old.values);
  group.all_gather(received, old.values.contiguous(), counts)->wait();
  fresh.unpack(sources, received);
}

void trade_overlaps(Communicator& group, const Piece& old, const std::vector<Region>& outgoing,
                    const Piece& fresh, const std::vector<Region>& incoming) {
  const Counts counts = counts_of(incoming);
  const at::Tensor received = empty_packed(counts, old.values);
  group.all_to_all(received, old.pack(outgoing), counts, counts_of(outgoing))->wait();
  fresh.unpack(incoming, received);
}

}  // namespace

Matrix place(const Team& team, const at::Tensor& whole, Placement placement) {
  check_tensor("place", whole);
  const MatrixSpec spec{{whole.size(0), whole.size(1)}, placement, whole.scalar_type()};
  check_spec("place", spec);
  const Piece all{{all_of(spec.shape.rows), all_of(spec.shape.columns)}, whole};
  const Region mine = region_of(team.grid(), spec.shape, placement, team.rank());
  return {spec, all.read(mine).clone(at::MemoryFormat::Contiguous)};
}

Matrix reshard(const Team& team, const Matrix& matrix, Placement target) {
  check_matrix("reshard", team, matrix);
  check_placement("reshard", target);
  const auto [shape, source, type] = matrix.spec;
  const Grid grid = team.grid();
  const Piece old = piece_of(team, matrix);
  const Region mine = region_of(grid, shape, target, team.rank());
  if (reshard_bytes(grid, matrix.spec, target) == 0) {
    return {{shape, target, type}, old.read(mine).contiguous()};
  }
  const Piece fresh{mine, empty_matrix(mine.shape(), old.values)};
  if (target == kReplicated) {
    gather_shares(whole_grid(team), old, regions_of(grid, shape, source), fresh);
  } else {
    trade_overlaps(whole_grid(team), old, overlaps(old.region, regions_of(grid, shape, target)),
                   fresh, overlaps(mine, regions_of(grid, shape, source)));
  }
  return {{shape, target, type}, fresh.values};
}

}  // namespace shardwright::sharding
