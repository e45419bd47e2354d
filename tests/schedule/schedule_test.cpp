#include <gmock/gmock.h>

#include <algorithm>

#include "base/error.h"
#include "schedule/add_transfers.h"
#include "schedule/schedules.h"
#include "schedule/simulator.h"
#include "schedule/verifier.h"
#include "support/files.h"

namespace shardwright {
namespace {

using Direction = Transfer::Direction;

auto fails_with(const char* part) {
  return testing::ThrowsMessage<Failure>(testing::HasSubstr(part));
}

Program program_of(std::string_view name, int positions, int microbatches) {
  return choose_schedule(name, positions).training_program(microbatches);
}

class EverySchedule : public testing::TestWithParam<std::string> {};

// Making a program verifies it.
TEST_P(EverySchedule, PassesTheVerifierUpTo16RanksAnd64Microbatches) {
  const std::string& name = GetParam();
  for (int positions = 1; positions <= 16; ++positions) {
    if (name == "dualpipe" && positions % 2 == 1) continue;
    for (int microbatches = 1; microbatches <= 64; ++microbatches) {
      SCOPED_TRACE(fmt::format("{} positions, {} microbatches", positions, microbatches));
      std::vector<Schedule> forms = {choose_schedule(name, positions)};
      if (name == "interleaved")
        forms.push_back(choose_schedule(name, positions, 1 + microbatches % 5));
      if (name.starts_with("dualpipe")) forms.push_back(choose_schedule(name, positions, {}, true));
      for (const Schedule& schedule : forms) {
        ASSERT_NO_THROW(schedule.training_program(microbatches));
      }
      ASSERT_NO_THROW(forms.back().forward_program(microbatches));
    }
  }
}

TEST_P(EverySchedule, RunsEachStageWhereItSaysItIs) {
  const Schedule schedule = choose_schedule(GetParam(), 6);
  for (const auto& [compute, slot] : simulate(schedule.training_program(13), {})) {
    EXPECT_THAT(schedule.stages_at(slot.position),
                testing::AllOf(testing::SizeIs(schedule.chunks), testing::Contains(compute.stage)));
  }
}

INSTANTIATE_TEST_SUITE_P(, EverySchedule, testing::ValuesIn(schedule_names()),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

// The papers' formulas at F = I = W = 1, for p positions and m microbatches.
TEST(Schedules, HaveThePublishedIdleTimesAndPeaks) {
  for (int p = 1; p <= 16; ++p) {
    for (int m = 2 * p; m <= 64; m += p) {
      const auto expect = [&](const Schedule& schedule, double idle, double peak) {
        const StepShape shape = measure_step(schedule.training_program(m), {});
        EXPECT_NEAR(shape.idle, idle, 1e-9) << schedule.name << " p " << p << " m " << m;
        EXPECT_NEAR(shape.peak_activations, peak, 1e-9) << schedule.name << " p " << p;
      };
      expect(choose_schedule("gpipe", p), 3 * (p - 1), m);
      expect(choose_schedule("1f1b", p), 3 * (p - 1), p);
      for (const int v : {2, 3}) {
        expect(choose_schedule("interleaved", p, v), 3.0 * (p - 1) / v, p + (p - 1.0) / v);
      }
      expect(choose_schedule("zb-h1", p), p - 1, p);
      expect(choose_schedule("zb-v", p), (p - 1) / 2.0, p);
    }
  }
}

// Their published idle times are upper bounds, and assume that pairs stay pairs.
TEST(Schedules, KeepWithinDualPipesBounds) {
  for (int p = 2; p <= 16; p += 2) {
    for (int m = 2 * p; m <= 64; m += p) {
      for (const auto& [name, idle, peak] :
           {std::tuple{"dualpipe", p - 2, p + 1.0}, {"dualpipe-v", p - 1, p + 0.5}}) {
        const auto shape = [&, name = name](bool paired) {
          return measure_step(choose_schedule(name, p, {}, paired).training_program(m), {});
        };
        EXPECT_LE(shape(true).idle, idle) << name << " p " << p << " m " << m;
        EXPECT_LE(shape(false).idle, shape(true).idle);
        EXPECT_EQ(shape(true).peak_activations, peak);
      }
    }
  }
}

TEST(Schedules, FollowUnequalCosts) {
  const Durations costs{2, 3, 1};
  EXPECT_EQ(measure_step(program_of("1f1b", 4, 8), costs).idle, 3 * (2 + 3 + 1));
  EXPECT_EQ(measure_step(program_of("zb-h1", 4, 8), costs).idle, 3 * (2 + 3 - 1));
}

TEST(Schedules, RefuseWhatCannotWorkAndNameWhatCan) {
  EXPECT_THAT([] { choose_schedule("dualpipe", 5); },
              refused_with("even --pp", "--pp 4 or --pp 6", "dualpipe-v"));
  EXPECT_THAT([] { choose_schedule("1f1b", 2, 2); }, refused_with("--chunks 2", "interleaved"));
  EXPECT_THAT([] { choose_schedule("zb-v", 2, 3); }, refused_with("two stages"));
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
  Program program = program_of("gpipe", 1, 2);
  program.actions[0].pop_back();
  EXPECT_THAT([&] { verify(program); }, fails_with("3 of 4"));
  program.actions[0].push_back(program.actions[0].front());
  EXPECT_THAT([&] { verify(program); }, fails_with("twice"));
}

TEST(Verifier, FindsAWeightGradientThatIsMissingOrEarly) {
  Program program = program_of("zb-h1", 1, 1);
  std::swap(program.actions[0][1], program.actions[0][2]);
  EXPECT_THAT([&] { verify(program); }, fails_with("W0.0 without the result of I0.0"));
  program.actions[0].erase(program.actions[0].begin() + 1);
  EXPECT_THAT([&] { verify(program); }, fails_with("2 of 3"));
}

TEST(Verifier, FindsAPairThatNeedsItsOwnResult) {
  const Pair pair{{Pass::forward, 0, 0}, {Pass::backward, 0, 0}};
  EXPECT_THAT([&] { verify({.stages = 1, .microbatches = 1, .actions = {{pair}}}); },
              fails_with("without the result"));
}

TEST(Verifier, FindsCrossedMessages) {
  Program program = choose_schedule("gpipe", 2).forward_program(2);
  std::get<Post>(program.actions[1].front()).transfers[0].consumer.microbatch = 1;
  EXPECT_THAT([&] { verify(program); }, fails_with("cross"));
}

// The textbook 1F1B hang: each side posts its send alone, before its receive.
TEST(Verifier, FindsAWaitCycle) {
  Program program = program_of("1f1b", 2, 4);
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
