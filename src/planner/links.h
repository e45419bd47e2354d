#pragma once

#include "planner/hardware.h"
#include "planner/software.h"

namespace shardwright {

/// A group of a Mesh: `members` ranks, `stride` apart.
struct GroupShape {
  int members = 1;
  int stride = 1;
};

/// The seconds that a collective takes on the links that its group crosses. Ranks fill the fast
/// link's domains in order. `bytes` are those of the whole tensor.
class Links {
 public:
  Links(const Cluster& cluster, const Software& software, int ranks);

  /// A reduce-scatter takes as long.
  double all_gather(GroupShape group, double bytes) const;
  double all_reduce(GroupShape group, double bytes) const;
  /// `bytes` are what each member has for all, itself included.
  double all_to_all(GroupShape group, double bytes) const;
  /// To the next member, over the slowest link between two neighbours.
  double send(GroupShape group, double bytes) const;

  bool leaves_domain(GroupShape group) const { return members_in_domain(group) < group.members; }

 private:
  int members_in_domain(GroupShape group) const;
  double transfer(GroupShape group, double bytes) const;

  int domain_;
  int node_;
  int ranks_;
  double link_rate_;
  double network_rate_;
  double link_step_;
  double network_step_;
  double all_to_all_efficiency_;
};

}  // namespace shardwright
