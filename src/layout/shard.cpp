#include "layout/shard.h"

#include <algorithm>
#include <set>

namespace shardwright {
namespace {

// The part of a segment that one rank keeps.
struct Holding {
  int rank = 0;
  Box box;                // In the full tensor.
  int64_t first_row = 0;  // Among the rank's kept rows.
};

// Cuts `whole` wherever one of the holdings begins or ends.
std::vector<Range> cut_at_edges(Range whole, const std::vector<Holding>& holdings,
                                Range Box::* side) {
  std::set<int64_t> edges;
  for (const Holding& holding : holdings) {
    for (const int64_t edge : {(holding.box.*side).begin, (holding.box.*side).end}) {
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

// Where one weight lies on the mesh.
class Placement {
 public:
  Placement(const ModelSpec& model, const Layout& layout, WeightId id)
      : layout_(layout), id_(id), weight_(model.weights[id]), is_matrix_(model.is_matrix(id)) {}

  void add_to(Shard& shard, int rank) const {
    shard.buffers[id_] = buffer_at(layout_.mesh.coordinates(rank));
    for (size_t segment = 0; segment < weight_.segments.size(); ++segment) {
      const std::vector<Holding> holdings = holdings_of(segment);
      const auto mine = std::ranges::find(holdings, rank, &Holding::rank);
      if (mine == holdings.end()) continue;
      for (const Range rows : cut_at_edges(mine->box.rows, holdings, &Box::rows)) {
        for (const Range columns : cut_at_edges(mine->box.columns, holdings, &Box::columns)) {
          shard.cells.push_back(
              make_cell(weight_.segments[segment].tensor, {rows, columns}, *mine, holdings));
        }
      }
    }
  }

 private:
  Shard::Buffer buffer_at(Coordinates at) const {
    Shard::Buffer buffer{.columns = layout_.elements_of(at.tensor, weight_.columns).size()};
    for (const WeightSpec::Segment& segment : weight_.segments) {
      buffer.rows += layout_.elements_of(at.tensor, segment.rows).size();
    }
    // Vectors are too small to be worth a collective each, so every replica keeps them whole.
    const Range group = is_matrix_ ? layout_.zero_replicas(at.data) : Range{at.data, at.data + 1};
    buffer.sharded = group.size() > 1;
    buffer.transient = buffer.sharded && layout_.zero == 3;
    buffer.kept = even_part(buffer.rows, group.size(), at.data - group.begin);
    return buffer;
  }

  Holding holding_at(Coordinates at, size_t segment) const {
    const auto share = [&](size_t index) {
      const WeightSpec::Segment& each = weight_.segments[index];
      return layout_.elements_of(at.tensor, each.rows).shifted(each.first_row);
    };
    int64_t rows_before = 0;
    for (size_t index = 0; index < segment; ++index) rows_before += share(index).size();
    const Range kept = buffer_at(at).kept.shifted(share(segment).begin - rows_before);
    const Range rows = share(segment).within(kept);
    return {layout_.mesh.rank(at),
            {rows, layout_.elements_of(at.tensor, weight_.columns)},
            rows.begin - kept.begin};
  }

  // By ascending rank, leaving out ranks that keep none of the segment.
  std::vector<Holding> holdings_of(size_t segment) const {
    std::vector<Holding> holdings;
    for (const int position : layout_.positions_of[id_]) {
      for (int replica = 0; replica < layout_.mesh.data; ++replica) {
        for (int index = 0; index < layout_.mesh.tensor; ++index) {
          const Holding holding = holding_at({index, replica, position}, segment);
          if (!holding.box.rows.empty()) holdings.push_back(holding);
        }
      }
    }
    return holdings;
  }

  Cell make_cell(int tensor, Box box, const Holding& mine, const std::vector<Holding>& all) const {
    Cell cell{.tensor = tensor,
              .box = box,
              .weight = id_,
              .local = {box.rows.shifted(mine.first_row - mine.box.rows.begin),
                        box.columns.shifted(-mine.box.columns.begin)}};
    for (const Holding& holding : all) {
      if (holding.box.contains(box)) cell.holders.push_back(holding.rank);
    }
    // Stages and replicas always see different work. Tensor ranks do so between exchanges, and
    // under sequence parallelism everywhere.
    const auto tensor_index = [&](int rank) { return layout_.mesh.coordinates(rank).tensor; };
    cell.contributes = weight_.sees_split_activations || layout_.sequence_parallel ||
                       tensor_index(cell.holders.front()) == tensor_index(mine.rank);
    cell.owned = cell.holders.front() == mine.rank;
    return cell;
  }

  const Layout& layout_;
  WeightId id_;
  const WeightSpec& weight_;
  bool is_matrix_;
};

}  // namespace

std::span<const Cell> Shard::cells_of(WeightId id) const {
  return std::ranges::equal_range(cells, id, {}, &Cell::weight);
}

Shard shard_of(const ModelSpec& model, const Layout& layout, int rank) {
  const int position = layout.mesh.coordinates(rank).pipeline;
  Shard shard;
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    if (std::ranges::count(layout.positions_of[id], position) > 0) {
      Placement(model, layout, id).add_to(shard, rank);
    }
  }
  return shard;
}

}  // namespace shardwright
