#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "launch/rank_seat.h"

namespace shardwright {

/// A way of moving tensors between ranks. It outlives the groups that it makes.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Blocks until every member has asked. `name` is the same on all of them, and is used once.
  virtual std::unique_ptr<Communicator> make_group(const std::string& name,
                                                   const std::vector<int>& members) = 0;

  /// Serves peers that still need this rank in order to finish an operation.
  virtual void progress() = 0;

  /// What carries messages to another rank, such as "tcp on eth0".
  virtual std::string describe_link(int rank) = 0;

  /// Called by every rank once all are done. A transport that is destroyed without this, after a
  /// failure, must not wait for anyone.
  virtual void close() {}
};

inline int index_in(const std::vector<int>& members, int rank) {
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

/// UCC's collectives and UCX's messages, on CPU tensors. Every rank must call this.
std::unique_ptr<Transport> make_ucx_transport(const RankSeat& seat);

}  // namespace shardwright
