#pragma once

#include <sys/types.h>

#include <vector>

#include "launch/launch.h"
#include "launch/messages.h"

namespace shardwright {

/// A forked rank, as its launcher sees it.
class RankProcess {
 public:
  RankProcess(const Launch& launch, const RankMain& main, const Roster& roster, int rank,
              double now);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  Channel& channel() { return channel_; }
  const control::Status& status() const { return status_; }
  bool is_in_trouble() const { return !status_.loss.empty() || !status_.error.text.empty(); }

  /// Takes in its heartbeats, and notices its death or silence. Returns what it has said to the
  /// coordinator.
  std::vector<control::Message> listen(double now);
  void kill();

 private:
  RankProcess(const Launch& launch, const RankMain& main, const Roster& roster, int rank,
              double now, std::pair<Descriptor, Descriptor> ends);
  void reap();

  Channel channel_;
  control::Status status_;
  double timeout_;
  double heard_;
  bool reaped_ = false;
};

}  // namespace shardwright
