#include "schedule/verifier.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"

namespace shardwright {
namespace {

using Direction = Transfer::Direction;

// Walks through a program with no tensors, keeping only which values each position has.
class Walk {
 public:
  explicit Walk(const Program& program) : program_(program), positions_(program.actions.size()) {}

  void run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int position = 0; position < std::ssize(positions_); ++position) {
        while (advance(position)) moved = true;
      }
    }
    check_finished();
  }

 private:
  struct Position {
    size_t next = 0;
    std::vector<Transfer> unmatched;  // What remains of the Post that it is blocked in.
    std::set<Compute> inputs;         // Named by their consumers.
    std::set<Compute> done;
  };

  bool advance(int position) {
    Position& me = positions_[position];
    if (!me.unmatched.empty()) return match_one(position);
    if (me.next == program_.actions[position].size()) return false;
    const Action& action = program_.actions[position][me.next++];
    if (const auto* post = std::get_if<Post>(&action)) me.unmatched = post->transfers;
    const std::vector<Compute> computes = computes_of(action);
    for (const Compute& compute : computes) start(me, compute);
    for (const Compute& compute : computes) {
      me.done.insert(compute);
      if (const auto consumer = consumer_of(program_, compute)) me.inputs.insert(*consumer);
    }
    return true;
  }

  void start(Position& me, Compute compute) {
    const bool in_range =
        compute.stage >= 0 && compute.stage < program_.stages && compute.microbatch >= 0 &&
        compute.microbatch < program_.microbatches &&
        (compute.pass != Pass::weight_gradient || program_.splits(compute.as(Pass::backward)));
    if (!in_range || !done_.insert(compute).second) {
      throw Failure("the schedule runs {} twice, or out of range", name(compute));
    }
    for (const Compute& needed : prerequisites(program_, compute)) {
      const bool present =
          needed.stage == compute.stage ? me.done.contains(needed) : me.inputs.erase(compute) == 1;
      if (!present) {
        throw Failure("the schedule runs {} without the result of {}", name(compute), name(needed));
      }
    }
  }

  // Matches by order alone, as a transport would, and only then looks at what was matched.
  bool match_one(int position) {
    Position& me = positions_[position];
    for (auto send = me.unmatched.begin(); send != me.unmatched.end(); ++send) {
      if (send->direction != Direction::send) continue;
      Position& peer = positions_.at(send->peer);
      const auto receive = std::ranges::find_if(peer.unmatched, [&](const Transfer& transfer) {
        return transfer.direction == Direction::receive && transfer.peer == position;
      });
      if (receive == peer.unmatched.end()) continue;
      if (receive->consumer != send->consumer) {
        throw Failure("the schedule's messages cross: the input of {} is received as that of {}",
                      name(send->consumer), name(receive->consumer));
      }
      if (me.inputs.erase(send->consumer) == 0) {
        throw Failure("the schedule sends the input of {} before it exists", name(send->consumer));
      }
      peer.inputs.insert(send->consumer);
      peer.unmatched.erase(receive);
      me.unmatched.erase(send);
      return true;
    }
    return false;
  }

  void check_finished() const {
    for (size_t position = 0; position < positions_.size(); ++position) {
      if (positions_[position].unmatched.empty()) continue;
      throw Failure("the schedule deadlocks: position {} waits for ever to pass on the input of {}",
                    position, name(positions_[position].unmatched.front().consumer));
    }
    const int64_t expected =
        program_.stages * program_.microbatches * (program_.has_backward ? 2 : 1) +
        std::ssize(program_.split_backwards);
    if (std::ssize(done_) != expected) {
      throw Failure("the schedule runs {} of {} computations", done_.size(), expected);
    }
  }

  std::string name(Compute compute) const { return describe(program_, compute); }

  const Program& program_;
  std::vector<Position> positions_;
  std::set<Compute> done_;
};

}  // namespace

void verify(const Program& program) { Walk(program).run(); }

}  // namespace shardwright
