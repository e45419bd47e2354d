#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "comm/transport.h"
#include "launch/local_ranks.h"

namespace shardwright {

/// The ranks of a job, and every group made from them. Code borrows a group for a call and never
/// keeps it, so that all of them can be replaced at once.
class Generation {
 public:
  /// Blocks until every rank has joined. `strict` wraps each group in `make_strict`.
  Generation(const RankSeat& seat, bool strict);

  int rank() const { return rank_; }

  /// The group of the given ranks, which include this one. The first call for a group blocks until
  /// all its members make it, so ranks must first meet their groups in one agreed order.
  Communicator& group(const std::string& purpose, const std::vector<int>& members);
  Communicator& everyone();

  /// This rank's traffic so far, by "purpose.operation".
  std::map<std::string, Traffic> traffic() const;

  /// Blocks until no peer needs this rank any more. Every rank calls it before it exits.
  void leave();

 private:
  int rank_;
  bool strict_;
  // A job of one rank has neither.
  std::unique_ptr<Rendezvous> rendezvous_;
  std::unique_ptr<Transport> transport_;
  std::map<std::pair<std::string, std::vector<int>>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace shardwright
