#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/range.h"
#include "layout/layout.h"
#include "model/model_spec.h"

namespace shardwright {

/// A rectangle of a matrix.
struct Box {
  Range rows;
  Range columns;

  int64_t elements() const { return rows.size() * columns.size(); }
  bool contains(const Box& other) const {
    return rows.contains(other.rows) && columns.contains(other.columns);
  }
  bool operator==(const Box&) const = default;
};

/// A box of a full tensor whose every element is held by the same ranks, as one of them sees it.
struct Cell {
  int tensor = 0;
  Box box;  ///< In the full tensor.
  WeightId weight = 0;
  Box local;  ///< In the rows of `weight` that this rank keeps.

  std::vector<int> holders;  ///< Ascending. They sum the cell's gradient.
  /// False if another holder computes the very same gradient, and adds it in this rank's stead.
  bool contributes = true;
  /// True for exactly one holder, which counts the cell in norms and saves it.
  bool owned = true;
};

/// A rank's share of the model. Shares may be unequal and may overlap: a KV head that two ranks
/// need, a norm, a tied embedding on two stages, DualPipe's second copy, everything between data
/// replicas. Loading, summing gradients, norms and saving all read this one table, and know nothing
/// of those cases.
struct Shard {
  /// What ops multiply by: a tensor rank's share of a weight, or an expert rank's.
  struct Buffer {
    int64_t rows = 0;
    int64_t columns = 0;
    bool sharded = false;    ///< Whether a ZeRO group deals its rows out, by `even_part`.
    bool transient = false;  ///< Whether it is whole only while an op uses it, as in ZeRO-3.
    Range kept;              ///< The rows that this rank stores and updates.
    bool of_experts = false;
  };

  std::map<WeightId, Buffer> buffers;
  /// They tile the kept rows exactly. Any two ranks list the cells they share in the same order.
  std::vector<Cell> cells;

  std::span<const Cell> cells_of(WeightId id) const;
  /// The same, with the many cells of a stack of experts joined where their holders agree. Only
  /// `local` says where a joined cell lies.
  std::vector<Cell> joined_cells_of(WeightId id) const;
};

Shard shard_of(const ModelSpec& model, const Layout& layout, int rank);

}  // namespace shardwright
