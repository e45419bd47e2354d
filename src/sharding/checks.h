#pragma once

#include <string_view>

#include "shardwright/sharding.h"

// Each throws an InputError that begins with the name of the `operation`.
namespace shardwright::sharding {

void check_grid(std::string_view operation, Grid grid);
void check_placement(std::string_view operation, Placement placement);
void check_spec(std::string_view operation, const MatrixSpec& spec);
void check_tensor(std::string_view operation, const at::Tensor& tensor);
/// All of the above, and that the tensor is the share that its spec gives this rank.
void check_matrix(std::string_view operation, const Team& team, const Matrix& matrix);

}  // namespace shardwright::sharding
