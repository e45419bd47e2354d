#include "launch/launch.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/clock.h"
#include "launch/cores.h"
#include "support/files.h"

namespace shardwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

[[noreturn]] void sleep_for_ever() {
  while (true) pause();
}

TEST(RunRanks, ReturnsEachResultInOrder) {
  EXPECT_THAT(
      run_ranks({.ranks = 3}, [](const RankSeat& seat) { return std::to_string(seat.rank); }),
      ElementsAre("0", "1", "2"));
}

TEST(RunRanks, EndsTheOthersAndGivesTheReasonWhenOneFails) {
  const auto main = [](const RankSeat& seat) -> std::string {
    if (seat.rank == 1) throw Failure("the disk is full");
    sleep_for_ever();
  };
  EXPECT_THAT([&] { run_ranks({.ranks = 3}, main); },
              ThrowsMessage<Failure>(HasSubstr("rank 1: the disk is full")));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a rank is left";
}

TEST(RunRanks, KeepsBadInputApartFromFailure) {
  const auto main = [](const RankSeat&) -> std::string { throw InputError("line 3 is bad"); };
  EXPECT_THAT([&] { run_ranks({.ranks = 2}, main); }, refused_with("line 3 is bad"));
}

// Each rank returns how often its process has been called. The first process of `victim` meets
// `fate` while the others wait for it.
RankMain with_victim(int victim, const std::function<void()>& fate) {
  return [=, calls = 0](const RankSeat& seat) mutable {
    ++calls;
    seat.rendezvous.exchange("arrivals", "");
    if (seat.rank == victim && seat.roster.generation == 1) {
      const Doing doing(seat.rendezvous.lifeline(), "its own work");
      fate();
    }
    seat.rendezvous.exchange("greetings", "");
    return std::to_string(calls);
  };
}

TEST(Loss, OfAFrozenRankIsNamed) {
  const Launch launch{.ranks = 3, .timeouts = {.silence = 1}};
  EXPECT_THAT([&] { run_ranks(launch, with_victim(2, [] { raise(SIGSTOP); })); },
              ThrowsMessage<Failure>(
                  AllOf(HasSubstr("rank 2 "), HasSubstr("is frozen"), HasSubstr("no spare"))));
}

TEST(Loss, OfARankThatIsAliveButStuckIsNamed) {
  const Launch launch{.ranks = 3, .timeouts = {.stall = 1}};
  EXPECT_THAT([&] { run_ranks(launch, with_victim(1, sleep_for_ever)); },
              ThrowsMessage<Failure>(AllOf(HasSubstr("rank 1 "), HasSubstr("in its own work"))));
}

TEST(Loss, IsNotWhatALongComputationIs) {
  const auto compute = [] {
    for (const double start = steady_seconds(); steady_seconds() < start + 4;) {
    }
  };
  EXPECT_THAT(
      run_ranks({.ranks = 2, .timeouts = {.silence = 2, .stall = 2}}, with_victim(0, compute)),
      ElementsAre("1", "1"));
}

TEST(Loss, OfEveryRanksProgressEndsTheJob) {
  const auto main = [](const RankSeat& seat) {
    return seat.rendezvous.exchange(std::to_string(seat.rank), "").front();
  };
  EXPECT_THAT([&] { run_ranks({.ranks = 2, .timeouts = {.stall = 1}, .spares = 5}, main); },
              ThrowsMessage<Failure>(HasSubstr("every rank has been waiting")));
}

TEST(Spare, TakesOverWhileTheOtherProcessesGoOn) {
  const std::vector<std::function<void()>> fates = {
      [] { raise(SIGKILL); }, [] { _exit(0); }, [] { throw DeviceFailure("fell off the bus"); }};
  for (const auto& fate : fates) {
    EXPECT_THAT(run_ranks({.ranks = 3, .spares = 1}, with_victim(0, fate)),
                ElementsAre("1", "2", "2"));
  }
}

TEST(Spare, IsUsedOnce) {
  const auto main = [](const RankSeat& seat) {
    if (seat.rank == 1) _exit(seat.roster.generation);
    return seat.rendezvous.exchange("greetings", "").front();
  };
  EXPECT_THAT([&] { run_ranks({.ranks = 2, .spares = 2}, main); },
              ThrowsMessage<Failure>(HasSubstr("exited with 3; there is no spare")));
}

TEST(Cores, AreDealtOutOnlyWhenRanksFillTheMachine) {
  const std::vector<Core> cores = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  EXPECT_THAT(processors_for(cores, 2, 2, 1), ElementsAre(2, 6, 3, 7));
  EXPECT_THAT(processors_for(cores, 3, 1, 2), ElementsAre(2, 6));
  EXPECT_THAT(processors_for(cores, 2, 1, 1), ElementsAre());
  EXPECT_THAT(processors_for(cores, 8, 1, 1), ElementsAre());
}

}  // namespace
}  // namespace shardwright
