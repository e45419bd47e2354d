#include <gmock/gmock.h>

#include <algorithm>

#include "base/error.h"
#include "schedule/add_transfers.h"
#include "schedule/schedules.h"
#include "schedule/simulator.h"
#include "schedule/verifier.h"

namespace shardwright {
namespace {

using Direction = Transfer::Direction;

auto fails_with(const char* part) {
  return testing::ThrowsMessage<Failure>(testing::HasSubstr(part));
}

double step_length(const Program& program) {
  double end = 0;
  for (const auto& [compute, slot] : simulate(program, {1, 2})) end = std::max(end, slot.end);
  return end;
}

int peak_activations(const Program& program) {
  int held = 0;
  int peak = 0;
  for (const Action& action : program.actions.front()) {
    if (const auto* compute = std::get_if<Compute>(&action)) {
      held += compute->pass == Pass::forward ? 1 : -1;
      peak = std::max(peak, held);
    }
  }
  return peak;
}

TEST(Schedules, HaveThePublishedIdleTimeAndPeakAtEverySize) {
  for (int stages = 1; stages <= 9; ++stages) {
    for (int microbatches = 1; microbatches <= 20; ++microbatches) {
      const Program gpipe = training_program("gpipe", stages, microbatches);
      const Program alternating = training_program("1f1b", stages, microbatches);
      EXPECT_EQ(step_length(gpipe), 3 * (microbatches + stages - 1));
      EXPECT_EQ(step_length(alternating), 3 * (microbatches + stages - 1));
      EXPECT_EQ(peak_activations(gpipe), microbatches);
      EXPECT_EQ(peak_activations(alternating), std::min(stages, microbatches));
      EXPECT_EQ(step_length(forward_program(stages, microbatches)), microbatches + stages - 1);
    }
  }
}

// The next and the previous stage are then one peer, so activations and gradients share a link.
TEST(AddTransfers, KeepsMessagesApartWhenTwoRanksHoldTwoStagesEach) {
  Program program{.stages = 4, .microbatches = 3, .actions = {{}, {}}};
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (int turn = 0; turn < 4; ++turn) {
      const int stage = pass == Pass::forward ? turn : 3 - turn;
      for (int microbatch = 0; microbatch < 3; ++microbatch) {
        program.actions[stage % 2].emplace_back(Compute{pass, stage, microbatch});
      }
    }
  }
  EXPECT_THAT([&] { verify(program); }, fails_with("without the result"));
  EXPECT_NO_THROW(verify(add_transfers(program)));
}

TEST(Verifier, FindsAMissingOrRepeatedComputation) {
  Program program = training_program("gpipe", 1, 2);
  program.actions[0].pop_back();
  EXPECT_THAT([&] { verify(program); }, fails_with("3 of 4"));
  program.actions[0].push_back(program.actions[0].front());
  EXPECT_THAT([&] { verify(program); }, fails_with("twice"));
}

TEST(Verifier, FindsCrossedMessages) {
  Program program = forward_program(2, 2);
  std::get<Post>(program.actions[1].front()).transfers[0].consumer.microbatch = 1;
  EXPECT_THAT([&] { verify(program); }, fails_with("cross"));
}

// The textbook 1F1B hang: each side posts its send alone, before its receive.
TEST(Verifier, FindsAWaitCycle) {
  Program program = training_program("1f1b", 2, 4);
  const auto post = [](Direction direction, int peer, Pass pass, int stage, int microbatch) {
    return Post{{{direction, peer, {pass, stage, microbatch}}}};
  };
  program.actions = {
      {Compute{Pass::forward, 0, 0}, post(Direction::send, 1, Pass::forward, 1, 0),
       Compute{Pass::forward, 0, 1}, post(Direction::send, 1, Pass::forward, 1, 1)},
      {post(Direction::receive, 0, Pass::forward, 1, 0), Compute{Pass::forward, 1, 0},
       Compute{Pass::backward, 1, 0}, post(Direction::send, 0, Pass::backward, 0, 0)}};
  EXPECT_THAT([&] { verify(program); }, fails_with("deadlocks"));
}

}  // namespace
}  // namespace shardwright
