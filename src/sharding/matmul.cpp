// The methods. Each takes operands that are placed as its plan says, and returns this rank's share
// of the product, in the type of sums.

#include "comm/rows.h"
#include "sharding/checks.h"
#include "sharding/groups.h"
#include "sharding/piece.h"
#include "sharding/sums.h"

namespace shardwright::sharding {
namespace {

at::Tensor widened(const at::Tensor& tensor) { return tensor.to(sum_type(tensor.scalar_type())); }

at::Tensor zero_product(const at::Tensor& left, const at::Tensor& right) {
  return left.new_zeros({left.size(0), right.size(1)}, sum_type(left.scalar_type()));
}

// This rank holds whole rows of the left and whole columns of the right, and uses those it needs.
at::Tensor multiply_locally(const Team& team, const Matrix& left, const Matrix& right,
                            const MatrixSpec& product) {
  const Region mine = region_of(team.grid(), product.shape, product.placement, team.rank());
  const Runs inner = all_of(left.spec.shape.columns);
  const at::Tensor rows = piece_of(team, left).read({mine.rows, inner});
  const at::Tensor columns = piece_of(team, right).read({inner, mine.columns});
  return widened(rows).mm(widened(columns));
}

// The inner dimension is split, so each rank has one term of every element of the product.
at::Tensor sum_terms(const Team& team, const Matrix& left, const Matrix& right,
                     const MatrixSpec& product) {
  at::Tensor term = widened(left.local).mm(widened(right.local));
  if (product.placement == kReplicated) {
    whole_grid(team).all_reduce(term)->wait();
    return term;
  }
  const Piece whole{{all_of(product.shape.rows), all_of(product.shape.columns)}, term};
  const std::vector<Region> shares = regions_of(team.grid(), product.shape, product.placement);
  at::Tensor mine = empty_matrix(shares[team.rank()].shape(), term);
  whole_grid(team).reduce_scatter(mine, whole.pack(shares), counts_of(shares))->wait();
  return mine;
}

Incoming broadcast_panel(Communicator& group, int root, const Piece& piece, const Region& panel) {
  const at::Tensor values = empty_matrix(panel.shape(), piece.values);
  if (group.index() == root) values.copy_(piece.read(panel));
  return {values, group.broadcast(values, root)};
}

// The left's inner indices are dealt to the grid's columns, and the right's to its rows. A panel is
// all that one column and one row have in common, so small blocks do not make small messages.
at::Tensor summa(const Team& team, const Matrix& left, const Matrix& right) {
  const Grid grid = team.grid();
  Communicator& across = grid_row(team);
  Communicator& down = grid_column(team);
  const Piece a = piece_of(team, left);
  const Piece b = piece_of(team, right);
  at::Tensor product = zero_product(a.values, b.values);
  for (int column = 0; column < grid.columns; ++column) {
    const Runs of_column = region_of(grid, left.spec.shape, left.spec.placement, column).columns;
    for (int row = 0; row < grid.rows; ++row) {
      const Runs inner =
          overlap(of_column,
                  region_of(grid, right.spec.shape, right.spec.placement, row * grid.columns).rows);
      if (inner.empty()) continue;
      Incoming a_panel = broadcast_panel(across, column, a, {a.region.rows, inner});
      Incoming b_panel = broadcast_panel(down, row, b, {inner, b.region.columns});
      product.addmm_(widened(a_panel.wait()), widened(b_panel.wait()));
    }
  }
  return product;
}

// The skew gives each rank two blocks with the same inner indices. That stays true each time the
// left's blocks move one rank left and the right's one rank up.
at::Tensor cannon(const Team& team, const Matrix& left, const Matrix& right) {
  using enum Message::Direction;
  const int side = team.grid().rows;
  const int i = team.rank() / side;
  const int j = team.rank() % side;
  const auto rank_at = [&](int row, int column) {
    return (row + side) % side * side + (column + side) % side;
  };
  at::Tensor a = left.local.contiguous();
  at::Tensor b = right.local.contiguous();
  at::Tensor product = zero_product(a, b);
  for (int step = 1; step < side; ++step) {
    const int64_t inner = even_part(left.spec.shape.columns, side, (i + j + step) % side).size();
    const at::Tensor next_a = empty_matrix({a.size(0), inner}, a);
    const at::Tensor next_b = empty_matrix({inner, b.size(1)}, b);
    const Handle shift = whole_grid(team).post({{send, rank_at(i, j - 1), a},
                                                {send, rank_at(i - 1, j), b},
                                                {receive, rank_at(i, j + 1), next_a},
                                                {receive, rank_at(i + 1, j), next_b}});
    product.addmm_(widened(a), widened(b));
    shift->wait();
    a = next_a;
    b = next_b;
  }
  return product.addmm_(widened(a), widened(b));
}

at::Tensor multiply(const Team& team, Method method, const Matrix& left, const Matrix& right,
                    const MatrixSpec& product) {
  switch (method) {
    case Method::local:
    case Method::all_gather:  // `reshard` does the gathering.
      return multiply_locally(team, left, right, product);
    case Method::reduce_scatter:
    case Method::all_reduce:
      return sum_terms(team, left, right, product);
    case Method::summa:
      return summa(team, left, right);
    case Method::cannon:
      return cannon(team, left, right);
  }
  throw Failure("matmul: {} is not a method", static_cast<int>(method));
}

}  // namespace

Product matmul(const Team& team, const Matrix& left, const Matrix& right,
               std::optional<Placement> result) {
  check_matrix("matmul", team, left);
  check_matrix("matmul", team, right);
  if (left.local.device() != right.local.device()) {
    throw InputError("matmul: the operands must be on one device, but rank {} has {} and {}",
                     team.rank(), left.local.device().str(), right.local.device().str());
  }
  const Plan plan = plan_matmul(team.grid(), left.spec, right.spec, result);
  const Matrix a = reshard(team, left, plan.left);
  const Matrix b = reshard(team, right, plan.right);
  const MatrixSpec spec{{a.spec.shape.rows, b.spec.shape.columns}, plan.product, a.spec.type};
  const Matrix product{spec, multiply(team, plan.method, a, b, spec).to(spec.type)};
  return {reshard(team, product, result.value_or(plan.product)), plan};
}

}  // namespace shardwright::sharding
