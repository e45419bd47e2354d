#pragma once

#include <array>
#include <map>
#include <span>

#include "schedule/program.h"

namespace shardwright {

/// The times of one stage on one microbatch.
struct Durations {
  double forward = 1;
  double input_gradient = 1;
  double weight_gradient = 1;
  double hidden_in_pair = 0;  ///< What a pair of this stage takes less than its two halves.
};

/// The two halves of a pair have the same slot.
struct Slot {
  int position = 0;
  double start = 0;
  double end = 0;
};

using Slots = std::map<Compute, Slot>;

/// A Program's computations, in an order in which each follows all that it waits for. Making it is
/// the dear part; timing it under other costs takes nanoseconds an action.
class Simulation {
 public:
  /// Throws Failure if the order of computation can never finish.
  explicit Simulation(const Program& program);

  // Each computation starts as early as it can. A message between positions takes `transfer`.
  double length(std::span<const Durations> stages, double transfer) const;
  Slots slots(std::span<const Durations> stages, double transfer) const;

  /// The most that each position holds, if a microbatch leaves that much in each stage from the
  /// start of its forward until its weight gradients are done.
  std::vector<double> most_held(std::span<const double> of_stages) const;

 private:
  struct Part {
    Compute compute;
    bool is_split = false;
    int source = -1;  // The node at another position that sends its input.
  };
  struct Node {
    int position = 0;
    int count = 0;
    std::array<Part, 2> parts;

    std::span<const Part> used() const { return std::span(parts).first(count); }
  };

  template <typename Visit>
  void run(std::span<const Durations> stages, double transfer, Visit visit) const;

  int positions_;
  std::vector<Node> nodes_;
};

/// With every stage alike, and messages that take no time.
Slots simulate(const Program& program, Durations durations);

struct StepShape {
  Slots slots;
  double length = 0;
  double idle = 0;  ///< The length, less the work of one position.
  /// The most that a position holds, in microbatches on one position's share of the model. They are
  /// held from the start of a forward until the weight gradients are done.
  double peak_activations = 0;
};

/// `costs` are the times of one position's share of the model, however many stages that is.
StepShape measure_step(const Program& program, Durations costs);

}  // namespace shardwright
