#pragma once

#include <string>
#include <vector>

#include "launch/rendezvous.h"
#include "launch/roster.h"

namespace shardwright {

/// How a generation's ranks reach each other.
struct Network {
  bool spans_hosts = false;
  /// False if two hosts are containers on one kernel, which transports would take for one host.
  bool shared_memory = true;
  std::string interface = "lo";  ///< On the route to the rendezvous.
  std::vector<std::string> rdma_ports;
};

/// What a rank's process is told in each generation.
struct RankSeat {
  int rank = 0;
  int threads = 1;
  Roster roster;
  Rendezvous rendezvous;

  int device() const { return roster.places[rank].device; }
  /// Whether any two ranks of the job are on one GPU.
  bool shares_gpus() const;
  Network network() const;
};

}  // namespace shardwright
