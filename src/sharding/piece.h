#pragma once

#include <vector>

#include "sharding/region.h"

namespace shardwright::sharding {

/// The values of a region, addressed by their places in the whole matrix.
struct Piece {
  Region region;
  at::Tensor values;

  /// A view, where `part` is one rectangle of `values`. It must lie inside the region.
  at::Tensor read(const Region& part) const;
  void write(const Region& part, const at::Tensor& source) const;

  /// The parts end to end, as a collective takes them.
  at::Tensor pack(const std::vector<Region>& parts) const;
  void unpack(const std::vector<Region>& parts, const at::Tensor& packed) const;
};

Piece piece_of(const Team& team, const Matrix& matrix);
/// Uninitialised, with the type and device of `like`.
at::Tensor empty_matrix(Shape shape, const at::Tensor& like);

Counts counts_of(const std::vector<Region>& parts);
/// Uninitialised room for packed parts.
at::Tensor empty_packed(const Counts& counts, const at::Tensor& like);

}  // namespace shardwright::sharding
