#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "base/error.h"
#include "comm/generation.h"
#include "launch/launch.h"
#include "layout/shard.h"

/// Matrices that are spread over a grid of ranks. No size has to divide, and a rank may hold
/// nothing. Bad arguments throw InputError before anything is sent. See docs/sharding.md.
namespace shardwright::sharding {

/// Rank `i * columns + j` is at (i, j).
struct Grid {
  int rows = 1;
  int columns = 1;

  int ranks() const { return rows * columns; }
};

struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t elements() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

/// Which rank holds which elements. Runs and blocks differ in size by at most one, larger first.
struct Placement {
  enum class Kind { replicated, rows, columns, blocks, block_cyclic, skewed_left, skewed_up };

  Kind kind = Kind::replicated;
  Shape block;  ///< Only for `block_cyclic`.

  bool operator==(const Placement&) const = default;
};

inline constexpr Placement kReplicated{Placement::Kind::replicated, {}};
/// Every rank of the grid holds one run of whole rows, or of whole columns.
inline constexpr Placement kByRows{Placement::Kind::rows, {}};
inline constexpr Placement kByColumns{Placement::Kind::columns, {}};
/// The matrix is cut as the grid is, and (i, j) holds block (i, j).
inline constexpr Placement kBlocks{Placement::Kind::blocks, {}};
/// The diagonal placements of Cannon's operands. Wrapping round, (i, j) holds block (i, i + j) of
/// the left one, and block (i + j, j) of the right one.
inline constexpr Placement kSkewedLeft{Placement::Kind::skewed_left, {}};
inline constexpr Placement kSkewedUp{Placement::Kind::skewed_up, {}};
/// Blocks of this size are dealt round the grid in both directions, as in ScaLAPACK.
constexpr Placement block_cyclic(int64_t rows, int64_t columns) {
  return {Placement::Kind::block_cyclic, {rows, columns}};
}

/// What all ranks know about a matrix.
struct MatrixSpec {
  Shape shape;
  Placement placement;
  at::ScalarType type = at::kFloat;  ///< Or kDouble, or kBFloat16.
};

struct Matrix {
  MatrixSpec spec;
  at::Tensor local;  ///< The rows and columns that this rank holds, in ascending order.
};

enum class Method { local, all_gather, reduce_scatter, all_reduce, summa, cannon };

std::string_view name_of(Method method);

/// A product in three steps: reshard the operands, multiply them, and reshard the result.
struct Plan {
  Method method = Method::local;
  // The placements that the middle step takes and gives.
  Placement left;
  Placement right;
  Placement product;
  int64_t bytes = 0;  ///< Sent by all ranks together, in all three steps.
};

struct Product {
  Matrix matrix;
  Plan plan;
};

// These three need no ranks.

/// A rank's share, as buffer 0. Each cell maps a `box` of the matrix to one of `Matrix::local`.
Shard shard_of(Grid grid, const MatrixSpec& spec, int rank);
/// What `reshard` sends, over all ranks: each element once to each rank that newly holds it.
int64_t reshard_bytes(Grid grid, const MatrixSpec& spec, Placement target);
/// What `matmul` does: the plan that sends the fewest bytes.
Plan plan_matmul(Grid grid, const MatrixSpec& left, const MatrixSpec& right,
                 std::optional<Placement> result = {});

/// All ranks of a job, arranged as a grid. It borrows the Generation.
class Team {
 public:
  Team(Generation& generation, Grid grid);

  Generation& generation() const { return *generation_; }
  Grid grid() const { return grid_; }
  int rank() const { return generation_->rank(); }
  /// What this rank has sent in `reshard` and `matmul`, as the Generation's groups counted it.
  int64_t bytes_sent() const;

 private:
  Generation* generation_;
  Grid grid_;
};

/// Copies this rank's share out of a matrix that every rank has. It sends nothing.
Matrix place(const Team& team, const at::Tensor& whole, Placement placement);

// Every rank calls these two in the same order, with the same specs and placements. They block,
// and leave their operands as they were.

/// If nothing has to move, the result may share memory with `matrix`.
Matrix reshard(const Team& team, const Matrix& matrix, Placement target);
/// Without a `result`, the product stays where the cheapest method leaves it.
Product matmul(const Team& team, const Matrix& left, const Matrix& right,
               std::optional<Placement> result = {});

}  // namespace shardwright::sharding
