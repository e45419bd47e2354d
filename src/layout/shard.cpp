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
      : model_(model),
        layout_(layout),
        id_(id),
        weight_(model.weights[id]),
        holdings_(weight_.segments.size()) {
    const int ranks = layout.mesh.stage_ranks();
    for (const int position : layout.positions_of[id]) {
      for (int index = 0; index < ranks; ++index) add_holdings(position * ranks + index);
    }
  }

  void add_to(Shard& shard, int rank) const {
    shard.buffers[id_] = buffer_of(rank);
    for (size_t segment = 0; segment < weight_.segments.size(); ++segment) {
      const std::vector<Holding>& holdings = holdings_[segment];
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
  // The rows of a segment's tensor that lie in the rank's buffer.
  Range rows_of(int rank, const WeightSpec::Segment& segment) const {
    const Mesh& mesh = layout_.mesh;
    const Range experts = even_part(model_.experts, mesh.experts, mesh.expert_seat(rank).shard);
    if (weight_.of_experts && !experts.contains(segment.expert)) return {};
    return layout_.elements_of(rank, segment.rows).shifted(segment.first_row);
  }

  Shard::Buffer buffer_of(int rank) const {
    Shard::Buffer buffer{.columns = layout_.elements_of(rank, weight_.columns).size(),
                         .of_experts = weight_.of_experts};
    for (const WeightSpec::Segment& segment : weight_.segments) {
      buffer.rows += rows_of(rank, segment).size();
    }
    const Mesh& mesh = layout_.mesh;
    const int copy =
        weight_.of_experts ? mesh.expert_seat(rank).copy : mesh.copy(mesh.coordinates(rank));
    const int copies = weight_.of_experts ? mesh.expert_copies() : mesh.copies();
    // Vectors are too small to be worth a collective each, so every replica keeps them whole.
    const Range group =
        model_.is_matrix(id_) ? layout_.zero_copies(copy, copies) : Range{copy, copy + 1};
    buffer.sharded = group.size() > 1;
    buffer.transient = buffer.sharded && layout_.zero == 3;
    buffer.kept = even_part(buffer.rows, group.size(), copy - group.begin);
    return buffer;
  }

  void add_holdings(int rank) {
    const Range kept_of_buffer = buffer_of(rank).kept;
    const Range columns = layout_.elements_of(rank, weight_.columns);
    int64_t rows_before = 0;
    for (size_t segment = 0; segment < weight_.segments.size(); ++segment) {
      const Range share = rows_of(rank, weight_.segments[segment]);
      const Range kept = kept_of_buffer.shifted(share.begin - rows_before);
      if (const Range rows = share.within(kept); !rows.empty()) {
        holdings_[segment].push_back({rank, {rows, columns}, rows.begin - kept.begin});
      }
      rows_before += share.size();
    }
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
    // Stages, replicas and stripes always see different work. Tensor ranks do so between
    // exchanges, and under sequence parallelism everywhere.
    const auto tensor_index = [&](int rank) { return layout_.mesh.coordinates(rank).tensor; };
    cell.contributes = weight_.sees_split_activations || layout_.sequence_parallel ||
                       tensor_index(cell.holders.front()) == tensor_index(mine.rank);
    cell.owned = cell.holders.front() == mine.rank;
    return cell;
  }

  const ModelSpec& model_;
  const Layout& layout_;
  WeightId id_;
  const WeightSpec& weight_;
  // For each segment, by ascending rank, leaving out ranks that keep none of it.
  std::vector<std::vector<Holding>> holdings_;
};

}  // namespace

std::span<const Cell> Shard::cells_of(WeightId id) const {
  return std::ranges::equal_range(cells, id, {}, &Cell::weight);
}

// All who hold an expert stack the same rows, so they all find the same cells next to each other.
std::vector<Cell> Shard::joined_cells_of(WeightId id) const {
  const bool joins = buffers.at(id).of_experts;
  std::vector<Cell> joined;
  for (const Cell& cell : cells_of(id)) {
    if (joins && !joined.empty() && joined.back().holders == cell.holders) {
      joined.back().local.rows.end = cell.local.rows.end;
    } else {
      joined.push_back(cell);
    }
  }
  return joined;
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
