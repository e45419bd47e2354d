#pragma once

#include <compare>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace shardwright {

/// A backward finds its stage's input gradient, which the previous stage is waiting for, and its
/// weight gradients, which nothing needs before the update. If the program has a `weight_gradient`
/// for the same stage and microbatch, the backward is *split*, and leaves the weights to that.
enum class Pass { forward, backward, weight_gradient };

/// Runs one microbatch through one stage.
struct Compute {
  Pass pass = Pass::forward;
  int stage = 0;
  int microbatch = 0;

  Compute as(Pass other) const { return {other, stage, microbatch}; }
  auto operator<=>(const Compute&) const = default;
};

/// Two computations that take turns, so that each communicates while the other computes. They need
/// both inputs at the start, and give both outputs at the end.
struct Pair {
  Compute forward;
  Compute backward;
  bool operator==(const Pair&) const = default;
};

/// One end of a message: an activation on its way to a forward, or a gradient to a backward.
struct Transfer {
  enum class Direction { send, receive };

  Direction direction = Direction::send;
  int peer = 0;      ///< A position in the pipeline.
  Compute consumer;  ///< What the message is the input of. It names the message at both ends.
  bool operator==(const Transfer&) const = default;
};

/// Starts transfers that must progress together, and goes on without waiting for them.
struct Post {
  std::vector<Transfer> transfers;
  bool operator==(const Post&) const = default;
};

using Action = std::variant<Compute, Pair, Post>;

/// A pipeline schedule as data. A generator gives the order of computation, a pass adds the
/// messages, the verifier proves the whole, and one executor runs it.
struct Program {
  int stages = 0;
  int microbatches = 0;
  bool has_backward = true;
  std::vector<std::vector<Action>> actions;  ///< For each position in the pipeline.
  std::set<Compute> split_backwards;

  int positions() const { return static_cast<int>(actions.size()); }
  bool splits(Compute compute) const { return split_backwards.contains(compute); }
};

/// One, two, or for a Post none.
std::vector<Compute> computes_of(const Action& action);

/// The computations that must finish before `compute` can start.
std::vector<Compute> prerequisites(const Program& program, Compute compute);

/// The computation of a neighbouring stage that takes the output of `compute` as its input.
std::optional<Compute> consumer_of(const Program& program, Compute compute);

/// F for a forward, B for a whole backward, and I and W for the halves of a split one.
char letter_of(const Program& program, Compute compute);

/// "F2.5" is the forward of stage 2 on microbatch 5, and "F2.5&B1.0" is a pair.
std::string describe(const Program& program, const Action& action);

}  // namespace shardwright
