#include "layout/shard.h"

#include <algorithm>
#include <set>

namespace shardwright {
namespace {

std::map<WeightId, std::set<int>> stages_by_weight(const ModelSpec& model, const Layout& layout) {
  std::map<WeightId, std::set<int>> stages;
  for (int stage = 0; stage < std::ssize(layout.stages); ++stage) {
    for (int64_t unit = layout.stages[stage].begin; unit < layout.stages[stage].end; ++unit) {
      for (const WeightId id : weights_of(model.units[unit])) stages[id].insert(stage);
    }
  }
  return stages;
}

// Cuts `whole` wherever one of the shares begins or ends.
std::vector<Range> cut_at_edges(Range whole, const std::vector<Box>& shares, Range Box::* side) {
  std::set<int64_t> edges;
  for (const Box& share : shares) {
    for (const int64_t edge : {(share.*side).begin, (share.*side).end}) {
      if (whole.begin < edge && edge <= whole.end) edges.insert(edge);
    }
  }
  std::vector<Range> pieces;
  int64_t begin = whole.begin;
  for (const int64_t end : edges) {
    pieces.push_back({begin, end});
    begin = end;
  }
  return pieces;
}

// One weight, as one rank of the mesh sees it.
struct WeightPlacement {
  WeightId id;
  const WeightSpec& weight;
  const std::set<int>& stages;
  Mesh mesh;
  Coordinates me;

  // What each tensor rank holds of a segment, in the full tensor's coordinates.
  std::vector<Box> shares(const WeightSpec::Segment& segment) const {
    std::vector<Box> boxes(mesh.tensor);
    for (int index = 0; index < mesh.tensor; ++index) {
      boxes[index] = {segment.rows.share(mesh.tensor, index).shifted(segment.first_row),
                      weight.columns.share(mesh.tensor, index)};
    }
    return boxes;
  }

  void find_holders(Cell& cell, const std::vector<Box>& shares) const {
    for (const int stage : stages) {
      for (int replica = 0; replica < mesh.data; ++replica) {
        for (int index = 0; index < mesh.tensor; ++index) {
          if (shares[index].contains(cell.box)) {
            cell.holders.push_back(mesh.rank({index, replica, stage}));
          }
        }
      }
    }
    // Stages and replicas always see different work. Tensor ranks do so only between exchanges.
    const Coordinates first = mesh.coordinates(cell.holders.front());
    cell.contributes = weight.sees_split_activations || first.tensor == me.tensor;
    cell.owned = first == me;
  }

  void add_to(Shard& shard) const {
    Shard::Shape& buffer = shard.buffers[id];
    for (const WeightSpec::Segment& segment : weight.segments) {
      const std::vector<Box> boxes = shares(segment);
      const Box& mine = boxes[me.tensor];
      for (const Range rows : cut_at_edges(mine.rows, boxes, &Box::rows)) {
        for (const Range columns : cut_at_edges(mine.columns, boxes, &Box::columns)) {
          Cell cell{.tensor = segment.tensor,
                    .box = {rows, columns},
                    .weight = id,
                    .local = {rows.shifted(buffer.rows - mine.rows.begin),
                              columns.shifted(-mine.columns.begin)}};
          find_holders(cell, boxes);
          shard.cells.push_back(std::move(cell));
        }
      }
      buffer = {buffer.rows + mine.rows.size(), mine.columns.size()};
    }
  }
};

}  // namespace

Shard shard_of(const ModelSpec& model, const Layout& layout, int rank) {
  const Coordinates me = layout.mesh.coordinates(rank);
  Shard shard;
  for (const auto& [id, stages] : stages_by_weight(model, layout)) {
    if (stages.contains(me.pipeline)) {
      WeightPlacement{id, model.weights[id], stages, layout.mesh, me}.add_to(shard);
    }
  }
  return shard;
}

}  // namespace shardwright
