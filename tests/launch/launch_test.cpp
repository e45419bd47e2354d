#include <unistd.h>

#include "launch/cores.h"
#include "launch/local_ranks.h"
#include "support/files.h"

namespace shardwright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(RunRanks, ReturnsEachResultInOrder) {
  EXPECT_THAT(run_ranks(3, 1, [](const RankSeat& seat) { return std::to_string(seat.rank); }),
              ElementsAre("0", "1", "2"));
}

TEST(RunRanks, EndsTheOthersAndGivesTheReasonWhenOneFails) {
  std::vector<pid_t> pids;
  const auto main = [](const RankSeat& seat) -> std::string {
    if (seat.rank == 1) throw Failure("the disk is full");
    while (true) pause();
  };
  EXPECT_THAT([&] { run_ranks(3, 1, main, [&](const auto& started) { pids = started; }); },
              testing::ThrowsMessage<Failure>(HasSubstr("rank 1: the disk is full")));
  ASSERT_EQ(pids.size(), 3U);
  for (const pid_t pid : pids) EXPECT_EQ(kill(pid, 0), -1);
}

TEST(RunRanks, KeepsBadInputApartFromFailure) {
  const auto main = [](const RankSeat&) -> std::string { throw InputError("line 3 is bad"); };
  EXPECT_THAT([&] { run_ranks(2, 1, main); }, refused_with("line 3 is bad"));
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
