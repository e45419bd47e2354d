#include "sharding/checks.h"

#include <limits>

#include "sharding/region.h"

namespace shardwright::sharding {

void check_grid(std::string_view operation, Grid grid) {
  constexpr int kMost = std::numeric_limits<int>::max();
  if (grid.rows > 0 && grid.columns > 0 && grid.rows <= kMost / grid.columns) return;
  throw InputError("{}: a grid needs positive sides and at most {} ranks, but is {} x {}",
                   operation, kMost, grid.rows, grid.columns);
}

void check_placement(std::string_view operation, Placement placement) {
  const auto [rows, columns] = placement.block;
  if (placement.kind != Placement::Kind::block_cyclic) {
    if (placement.block == Shape{}) return;
    throw InputError("{}: only a block-cyclic placement takes a block size, but got {} x {}",
                     operation, rows, columns);
  }
  if (rows > 0 && columns > 0) return;
  throw InputError("{}: a block must be at least 1 x 1, but is {} x {}", operation, rows, columns);
}

void check_spec(std::string_view operation, const MatrixSpec& spec) {
  check_placement(operation, spec.placement);
  if (spec.shape.rows < 0 || spec.shape.columns < 0) {
    throw InputError("{}: a matrix cannot be {} x {}", operation, spec.shape.rows,
                     spec.shape.columns);
  }
  if (spec.type != at::kFloat && spec.type != at::kDouble && spec.type != at::kBFloat16) {
    throw InputError("{}: elements must be Float, Double or BFloat16, but are {}", operation,
                     c10::toString(spec.type));
  }
}

void check_tensor(std::string_view operation, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    throw InputError("{}: the tensor is undefined; a rank that holds nothing passes an empty one",
                     operation);
  }
  if (tensor.dim() != 2) {
    throw InputError("{}: a matrix has 2 dimensions, but the tensor has {}", operation,
                     tensor.dim());
  }
  if (tensor.requires_grad()) {
    throw InputError("{}: gradients do not flow between ranks; detach the tensor", operation);
  }
}

void check_matrix(std::string_view operation, const Team& team, const Matrix& matrix) {
  const auto& [spec, local] = matrix;
  check_spec(operation, spec);
  check_tensor(operation, local);
  const Shape held = region_of(team.grid(), spec.shape, spec.placement, team.rank()).shape();
  if (held == Shape{local.size(0), local.size(1)} && local.scalar_type() == spec.type) return;
  throw InputError("{}: rank {} must hold {} x {} {} of a {} x {} matrix, but has {} x {} {}",
                   operation, team.rank(), held.rows, held.columns, c10::toString(spec.type),
                   spec.shape.rows, spec.shape.columns, local.size(0), local.size(1),
                   c10::toString(local.scalar_type()));
}

}  // namespace shardwright::sharding
