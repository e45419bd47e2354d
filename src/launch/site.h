#pragma once

#include <optional>
#include <string>

#include "launch/net/sockets.h"

namespace shardwright {

/// Which of a job's launchers this is, and where they meet. By default it is the only one.
struct Site {
  int nodes = 1;
  int node = 0;  ///< Or -1 for a standby, which may join at any time.
  /// Where node 0 listens. If the host is empty, node 0 says where it is in a shared file.
  std::optional<Endpoint> rendezvous;
  std::string manager;  ///< "srun", "torchrun" or "mpirun", if one of those started it.
  std::string job;      ///< What tells the manager's jobs apart.

  /// A manager merges the output of its tasks, so one of them speaks for all.
  bool speaks() const { return manager.empty() || node == 0; }
};

/// Reads the environment. Throws InputError if a manager's variables are malformed.
std::optional<Site> site_from_manager();

/// The first name of a Slurm host list, such as "gpu[07-09,12],cpu1".
std::string first_host(std::string_view list);

}  // namespace shardwright
