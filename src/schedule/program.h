#pragma once

#include <compare>
#include <string>
#include <variant>
#include <vector>

namespace shardwright {

enum class Pass { forward, backward };

/// Runs one microbatch through one stage.
struct Compute {
  Pass pass = Pass::forward;
  int stage = 0;
  int microbatch = 0;
  auto operator<=>(const Compute&) const = default;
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

using Action = std::variant<Compute, Post>;

/// A pipeline schedule as data. A generator gives the order of computation, a pass adds the
/// messages, the verifier proves the whole, and one executor runs it.
struct Program {
  int stages = 0;
  int microbatches = 0;
  bool has_backward = true;
  std::vector<std::vector<Action>> actions;  ///< For each position in the pipeline.
};

/// The computations that must finish before `compute` can start.
std::vector<Compute> prerequisites(const Program& program, Compute compute);

/// The computation that takes the output of `compute` as its input. Its stage may lie past either
/// end of the pipeline.
Compute consumer_of(Compute compute);

/// "F2.5" is the forward of stage 2 on microbatch 5.
std::string describe(Compute compute);

}  // namespace shardwright
