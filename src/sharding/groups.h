#pragma once

#include "shardwright/sharding.h"

namespace shardwright::sharding {

Communicator& whole_grid(const Team& team);
/// The ranks in this one's row of the grid. A member's index is its column.
Communicator& grid_row(const Team& team);
/// The ranks in this one's column of the grid. A member's index is its row.
Communicator& grid_column(const Team& team);

}  // namespace shardwright::sharding
