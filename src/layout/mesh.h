#pragma once

#include <vector>

namespace shardwright {

/// A rank's index along each axis of parallelism.
struct Coordinates {
  int tensor = 0;
  int data = 0;
  int pipeline = 0;
  bool operator==(const Coordinates&) const = default;
};

/// Ranks in a grid. Tensor groups are innermost, so that they fall inside the fastest link.
struct Mesh {
  int tensor = 1;
  int data = 1;
  int pipeline = 1;

  int ranks() const { return tensor * data * pipeline; }
  int rank(Coordinates at) const { return (at.pipeline * data + at.data) * tensor + at.tensor; }
  Coordinates coordinates(int rank) const {
    return {rank % tensor, rank / tensor % data, rank / (tensor * data)};
  }

  /// The ranks that differ from `rank` only along one axis, in that axis's order.
  std::vector<int> tensor_group(int rank) const { return line(rank, &Coordinates::tensor, tensor); }
  std::vector<int> data_group(int rank) const { return line(rank, &Coordinates::data, data); }
  std::vector<int> pipeline_group(int rank) const {
    return line(rank, &Coordinates::pipeline, pipeline);
  }

 private:
  std::vector<int> line(int through, int Coordinates::* axis, int length) const {
    std::vector<int> members;
    Coordinates at = coordinates(through);
    for (at.*axis = 0; at.*axis < length; ++(at.*axis)) members.push_back(rank(at));
    return members;
  }
};

}  // namespace shardwright
