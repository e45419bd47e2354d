#pragma once

#include <deque>
#include <functional>
#include <span>

#include "runtime/groups.h"
#include "runtime/parameters.h"

namespace shardwright {

/// Sums gradients between ranks while they go on computing. There are two levels: a ZeRO group
/// scatters its sum onto the ranks that keep the rows, and then a cell's holders sum what they
/// have. Each call first waits for the last of its kind, which bounds the memory in flight.
class Reducer {
 public:
  Reducer(Parameters& parameters, const Groups& groups)
      : parameters_(parameters), groups_(groups) {}

  /// Takes what ops have added so far. More may follow.
  void scatter(std::span<const WeightId> weights);
  /// Nothing may be added to these afterwards.
  void sum(std::span<const WeightId> weights);

  void poll();
  void finish();

 private:
  struct Pending {
    std::shared_ptr<Operation> operation;
    std::function<void()> then;
  };
  // They end in the order of their start, so the order of additions never depends on timing.
  using Queue = std::deque<Pending>;

  static void finish_first(Queue& queue);
  void sum_over(Communicator& holders, const Tensors& gradients);

  Parameters& parameters_;
  const Groups& groups_;
  Queue scatters_;
  Queue sums_;
};

}  // namespace shardwright
