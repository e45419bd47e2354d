#include "sharding/groups.h"

#include "sharding/checks.h"

namespace shardwright::sharding {
namespace {

// Groups of their own keep the library's traffic apart from the caller's.
constexpr const char* kPurpose = "sharding";

Communicator& strided_group(const Team& team, int first, int stride, int count) {
  std::vector<int> members(count);
  for (int index = 0; index < count; ++index) members[index] = first + index * stride;
  return team.generation().group(kPurpose, members);
}

}  // namespace

Team::Team(Generation& generation, Grid grid) : generation_(&generation), grid_(grid) {
  check_grid("Team", grid);
  if (grid.ranks() == generation.rendezvous().ranks()) return;
  throw InputError("Team: a {} x {} grid needs {} ranks, but the job has {}", grid.rows,
                   grid.columns, grid.ranks(), generation.rendezvous().ranks());
}

int64_t Team::bytes_sent() const {
  const std::string prefix = fmt::format("{}.", kPurpose);
  int64_t bytes = 0;
  for (const auto& [name, traffic] : generation_->traffic()) {
    if (name.starts_with(prefix)) bytes += traffic.sent;
  }
  return bytes;
}

Communicator& whole_grid(const Team& team) {
  return strided_group(team, 0, 1, team.grid().ranks());
}

Communicator& grid_row(const Team& team) {
  const int columns = team.grid().columns;
  return strided_group(team, team.rank() / columns * columns, 1, columns);
}

Communicator& grid_column(const Team& team) {
  const auto [rows, columns] = team.grid();
  return strided_group(team, team.rank() % columns, columns, rows);
}

}  // namespace shardwright::sharding
