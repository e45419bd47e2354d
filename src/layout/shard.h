#pragma once

#include <map>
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
  Box local;  ///< In this rank's buffer for `weight`.

  std::vector<int> holders;  ///< Ascending. They sum the cell's gradient.
  /// False if another holder computes the very same gradient, and adds it in this rank's stead.
  bool contributes = true;
  /// True for exactly one holder, which counts the cell in norms and saves it.
  bool owned = true;
};

/// A rank's share of the model. Shares may be unequal and may overlap: a KV head that two ranks
/// need, a norm, a tied embedding on two stages, everything between data replicas. Loading, summing
/// gradients, norms and saving all read this one table, and know nothing of those cases.
struct Shard {
  struct Shape {
    int64_t rows = 0;
    int64_t columns = 0;
  };

  std::map<WeightId, Shape> buffers;
  /// They tile the buffers exactly. Any two ranks list the cells they share in the same order.
  std::vector<Cell> cells;
};

Shard shard_of(const ModelSpec& model, const Layout& layout, int rank);

}  // namespace shardwright
