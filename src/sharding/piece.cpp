#include "sharding/piece.h"

#include <ATen/ops/empty.h>

#include <numeric>

namespace shardwright::sharding {
namespace {

// Where the indices of `part` lie once those of `held` are put side by side.
Runs positions_in(const Runs& held, const Runs& part) {
  Runs positions;
  auto around = held.begin();
  int64_t skipped = 0;
  for (const Range run : part) {
    for (; !around->contains(run); ++around) skipped += around->size();
    append(positions, run.shifted(skipped - around->begin));
  }
  return positions;
}

at::Tensor index_tensor(const Runs& runs, at::Device device) {
  const at::Tensor indices = at::empty({size_of(runs)}, at::kLong);
  auto* next = indices.data_ptr<int64_t>();
  for (const Range run : runs) {
    std::iota(next, next + run.size(), run.begin);
    next += run.size();
  }
  return indices.to(device);
}

at::Tensor select_runs(const at::Tensor& tensor, int dimension, const Runs& runs) {
  if (runs.size() == 1) return tensor.slice(dimension, runs[0].begin, runs[0].end);
  return tensor.index_select(dimension, index_tensor(runs, tensor.device()));
}

std::vector<at::Tensor> matrices_in(const at::Tensor& packed, const std::vector<Region>& parts) {
  std::vector<at::Tensor> matrices = packed.split_with_sizes(counts_of(parts));
  for (size_t index = 0; index < parts.size(); ++index) {
    const Shape shape = parts[index].shape();
    matrices[index] = matrices[index].view({shape.rows, shape.columns});
  }
  return matrices;
}

}  // namespace

at::Tensor Piece::read(const Region& part) const {
  // An empty part may span rows or columns that the region lacks.
  if (part.shape().elements() == 0) return empty_matrix(part.shape(), values);
  const at::Tensor rows = select_runs(values, 0, positions_in(region.rows, part.rows));
  return select_runs(rows, 1, positions_in(region.columns, part.columns));
}

void Piece::write(const Region& part, const at::Tensor& source) const {
  if (source.numel() == 0) return;
  const Runs rows = positions_in(region.rows, part.rows);
  const Runs columns = positions_in(region.columns, part.columns);
  if (rows.size() == 1 && columns.size() == 1) {
    read(part).copy_(source);
    return;
  }
  const c10::List<std::optional<at::Tensor>> indices{
      index_tensor(rows, values.device()).unsqueeze(1), index_tensor(columns, values.device())};
  values.index_put_(indices, source);
}

at::Tensor Piece::pack(const std::vector<Region>& parts) const {
  at::Tensor packed = empty_packed(counts_of(parts), values);
  const std::vector<at::Tensor> matrices = matrices_in(packed, parts);
  for (size_t index = 0; index < parts.size(); ++index) matrices[index].copy_(read(parts[index]));
  return packed;
}

void Piece::unpack(const std::vector<Region>& parts, const at::Tensor& packed) const {
  const std::vector<at::Tensor> matrices = matrices_in(packed, parts);
  for (size_t index = 0; index < parts.size(); ++index) write(parts[index], matrices[index]);
}

Piece piece_of(const Team& team, const Matrix& matrix) {
  return {region_of(team.grid(), matrix.spec.shape, matrix.spec.placement, team.rank()),
          matrix.local};
}

at::Tensor empty_matrix(Shape shape, const at::Tensor& like) {
  return like.new_empty({shape.rows, shape.columns});
}

Counts counts_of(const std::vector<Region>& parts) {
  Counts counts;
  for (const Region& part : parts) counts.push_back(part.shape().elements());
  return counts;
}

at::Tensor empty_packed(const Counts& counts, const at::Tensor& like) {
  return like.new_empty({std::reduce(counts.begin(), counts.end())});
}

}  // namespace shardwright::sharding
