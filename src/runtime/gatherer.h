#pragma once

#include <map>
#include <span>

#include "runtime/groups.h"
#include "runtime/parameters.h"

namespace shardwright {

/// Has the weights that a ZeRO group shares out be whole while ops need them. Under ZeRO-3 that
/// takes a gather for each use. Below, it takes one after each update.
class Gatherer {
 public:
  Gatherer(Parameters& parameters, const Groups& groups)
      : parameters_(parameters), groups_(groups) {}

  /// Claims add up, so a weight that is wanted again before its release stays.
  void claim(std::span<const WeightId> weights) {
    for (const WeightId id : weights) {
      if (claims_[id]++ == 0 && parameters_.lacks_values(id)) {
        arriving_[id] =
            parameters_.gather_values(id, groups_.zero_of(parameters_.shard().buffers.at(id)));
      }
    }
  }

  void await(std::span<const WeightId> weights) {
    for (const WeightId id : weights) {
      if (auto incoming = arriving_.extract(id))
        parameters_.set_values(id, incoming.mapped().wait());
    }
  }

  void release(std::span<const WeightId> weights) {
    for (const WeightId id : weights) {
      if (--claims_[id] == 0) parameters_.drop_transient_values(id);
    }
  }

  void poll() {
    if (!arriving_.empty()) arriving_.begin()->second.arrival->poll();
  }

 private:
  Parameters& parameters_;
  const Groups& groups_;
  std::map<WeightId, int> claims_;
  std::map<WeightId, Incoming> arriving_;
};

}  // namespace shardwright
