#include "planner/links.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardwright {
namespace {

constexpr double kStepsToStart = 8;  // A collective's launch and first handshake.

}  // namespace

Links::Links(const Cluster& cluster, const Software& software, int ranks)
    : domain_(static_cast<int>(cluster.domain_gpus)),
      node_(static_cast<int>(cluster.node_gpus)),
      ranks_(ranks),
      link_rate_(cluster.link_gb_per_s * 1e9 * software.link_efficiency),
      network_rate_(cluster.network_gbit_per_s / 8 * 1e9 * software.network_efficiency),
      link_step_(cluster.link_microseconds * 1e-6 * software.latency_factor),
      network_step_(cluster.network_microseconds * 1e-6 * software.latency_factor),
      all_to_all_efficiency_(software.all_to_all_efficiency) {}

// A job can leave some of a rack's nodes out, so that its groups do not straddle two racks. It
// cannot do that with a node's GPUs, and then the worst placed group sets the pace.
int Links::members_in_domain(GroupShape group) const {
  const int span = group.members * group.stride;
  if (ranks_ <= domain_ || std::lcm(span, node_) <= domain_) return group.members;
  int used = domain_;
  while (used > node_ && span % used != 0) used -= node_;
  return std::clamp(std::gcd(span, used) / group.stride, 1, group.members);
}

// Between domains first, over all their members' network cards at once, and then within each.
double Links::transfer(GroupShape group, double bytes) const {
  const double near = members_in_domain(group);
  const double domains = group.members / near;
  return bytes * ((1 - 1 / near) / link_rate_ + (1 - 1 / domains) / near / network_rate_);
}

double Links::all_gather(GroupShape group, double bytes) const {
  if (group.members == 1) return 0;
  const double domains = static_cast<double>(group.members) / members_in_domain(group);
  const double ring = (kStepsToStart + group.members - domains) * link_step_ +
                      (domains > 1 ? kStepsToStart + domains : 0) * network_step_;
  return ring + transfer(group, bytes);
}

// By a tree between domains, whose latency grows only with its depth.
double Links::all_reduce(GroupShape group, double bytes) const {
  if (group.members == 1) return 0;
  const double near = members_in_domain(group);
  const double depth = std::log2(group.members / near);
  const double steps = (kStepsToStart + 2 * (near - 1)) * link_step_ +
                       (depth > 0 ? kStepsToStart + 2 * depth : 0) * network_step_;
  return steps + 2 * transfer(group, bytes);
}

double Links::all_to_all(GroupShape group, double bytes) const {
  if (group.members == 1) return 0;
  const double near = members_in_domain(group);
  const double each = bytes / group.members / all_to_all_efficiency_;
  return kStepsToStart * (leaves_domain(group) ? network_step_ : link_step_) +
         each * std::max((near - 1) / link_rate_, (group.members - near) / network_rate_);
}

double Links::send(GroupShape group, double bytes) const {
  if (group.members == 1) return 0;
  return leaves_domain(group) ? kStepsToStart * network_step_ + bytes / network_rate_
                              : kStepsToStart * link_step_ + bytes / link_rate_;
}

}  // namespace shardwright
