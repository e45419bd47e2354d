#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "comm/timeline.h"
#include "comm/transport.h"

namespace shardwright {

/// How a job's groups move their tensors.
struct Connection {
  std::function<std::unique_ptr<Transport>(const RankSeat&)> make_transport = make_ucx_transport;
  // The wrappers of comm/staged.h.
  bool through_host = false;
  bool strict = false;
  Timeline* timeline = nullptr;  ///< Where to record every call, if anywhere.
};

/// The ranks of a job, and every group made from them. Code borrows a group for a call and never
/// keeps it, so that all of them can be replaced at once when a rank is lost.
class Generation {
 public:
  /// Blocks until every rank has joined.
  Generation(const RankSeat& seat, Connection connection);

  int rank() const { return seat_.rank; }
  const RankSeat& seat() const { return seat_; }
  const Rendezvous& rendezvous() const { return seat_.rendezvous; }

  /// The group of the given ranks, which include this one. The first call for a group blocks until
  /// all its members make it, so ranks must first meet their groups in one agreed order.
  /// `waiting` is what its waits count as in the timeline.
  Communicator& group(const std::string& purpose, const std::vector<int>& members,
                      Activity waiting = Activity::communication);
  Communicator& everyone();

  /// Throws Failure if another rank names the same `identity` for its `thing`.
  void require_distinct(const std::string& thing, std::string_view identity);

  /// Serves peers that still need this rank, while it waits for something else.
  void progress() {
    if (transport_) transport_->progress();
  }
  std::string describe_link(int rank) { return transport_->describe_link(rank); }

  /// This rank's traffic so far, by "purpose.operation".
  std::map<std::string, Traffic> traffic() const;

  /// Blocks until no peer needs this rank any more. Every rank calls it before it exits.
  void leave();

 private:
  RankSeat seat_;
  Connection connection_;
  std::unique_ptr<Transport> transport_;  // A job of one rank has none.
  std::map<std::pair<std::string, std::vector<int>>, std::unique_ptr<Communicator>> groups_;
};

}  // namespace shardwright
