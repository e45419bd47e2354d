#include "launch/roster.h"

#include "launch/job_folder.h"
#include "launch/site.h"
#include "launch/this_machine.h"
#include "support/files.h"

namespace shardwright {
namespace {

using testing::ElementsAre;

/// A machine in each rack named, on a host of its own.
Roster roster_in(const std::vector<std::string>& racks, int gpus = 0) {
  Roster roster{.job = "job", .generation = 1};
  for (const std::string& rack : racks) {
    const int node = static_cast<int>(roster.machines.size());
    const std::string name = std::to_string(node);
    Machine& machine = roster.machines.emplace_back(Machine{
        .id = name, .node = node, .rack = rack, .system = name, .devices = name, .gpus = gpus});
    if (gpus > 0) machine.capacity = gpus;
  }
  return roster;
}

std::vector<int> machines_of(const Roster& roster) {
  std::vector<int> machines;
  machines.reserve(roster.places.size());
  for (const Place& place : roster.places) machines.push_back(place.machine);
  return machines;
}

TEST(Roster, KeepsARacksRanksTogether) {
  Roster roster = roster_in({"b", "a", "b", "a"});
  roster.place(6);
  EXPECT_THAT(machines_of(roster), ElementsAre(0, 0, 2, 1, 1, 3));
}

TEST(Roster, GivesAMachineWhatItAsksForOrHasRoomFor) {
  Roster roster = roster_in({"", "", ""}, 4);
  roster.machines[0].local_ranks = 1;
  roster.machines[1].capacity = 2;
  EXPECT_THAT([&] { Roster(roster).place(8); }, refused_with("take 7 (1 + 2 + 4)"));
  roster.place(7);
  EXPECT_THAT(machines_of(roster), ElementsAre(0, 1, 1, 2, 2, 2, 2));
}

TEST(Roster, TakesSparesFromTheSameRackFirst) {
  Roster roster = roster_in({"a", "b", "a", "b"}, 1);
  roster.machines[2].local_ranks = roster.machines[3].local_ranks = 0;
  roster.place(2);
  for (const int expected : {3, 2}) {
    roster.machines[roster.places[1].machine].lost = true;
    ASSERT_TRUE(roster.replace(1));
    EXPECT_THAT(machines_of(roster), ElementsAre(0, expected));
  }
  EXPECT_FALSE(roster.replace(0));
}

TEST(Roster, GoesBackToALostRanksGpuOnlyIfNoOtherIsFree) {
  Roster roster = roster_in({""}, 3);
  roster.machines[0].spares = 2;
  roster.place(2);
  for (const int expected : {2, 0}) {
    ASSERT_TRUE(roster.replace(0));
    EXPECT_EQ(roster.places[0].device, expected);
  }
}

TEST(JobFolder, LetsOneSideOfASplitGoOn) {
  const TestFolder folder;
  const JobFolder left(folder.path(), "0");
  const JobFolder right(folder.path(), "1");
  const Roster whole = roster_in({"", ""});
  const auto without = [&](int machine) {
    Roster next = whole;
    next.generation += 1;
    next.machines[machine].lost = true;
    return next;
  };
  left.open(whole.job);
  EXPECT_TRUE(right.claim(without(0)));
  EXPECT_FALSE(left.claim(without(1)));
  EXPECT_TRUE(left.has_left_out(whole, "0"));
  EXPECT_FALSE(left.has_left_out(whole, "1"));

  left.open("a later job");
  EXPECT_FALSE(right.claim(without(0)));
}

TEST(Site, IsTheFirstOfASlurmHostList) {
  EXPECT_EQ(first_host("gpu[07-09,12],cpu1"), "gpu07");
  EXPECT_EQ(first_host("r[2,4]n[010-011]-ib"), "r2n010-ib");
  EXPECT_EQ(first_host("login,gpu[1-2]"), "login");
}

TEST(ThisMachine, ReadsItsNvlinkDomain) {
  const auto report = [](std::string_view cluster) {
    return fmt::format("    Fabric\n        CliqueId   : 4\n        ClusterUUID : {}\n", cluster);
  };
  EXPECT_EQ(nvlink_domain(report("7e7c-01")), "7e7c-01.4");
  EXPECT_EQ(nvlink_domain(report("N/A")), "");
  EXPECT_EQ(nvlink_domain(report("00000000-0000")), "");
  EXPECT_EQ(nvlink_domain(""), "");
}

TEST(ThisMachine, ListsOnlyActiveRdmaPorts) {
  const TestFolder folder;
  for (const auto& [port, state] : {std::pair{"mlx5_1/ports/1", "4: ACTIVE\n"},
                                    {"mlx5_0/ports/1", "1: DOWN\n"},
                                    {"mlx5_0/ports/2", "4: ACTIVE\n"}}) {
    std::filesystem::create_directories(folder.path() / port);
    write_file_atomically(folder.path() / port / "state", state);
  }
  EXPECT_THAT(rdma_ports(folder.path()), ElementsAre("mlx5_0:2", "mlx5_1:1"));
}

}  // namespace
}  // namespace shardwright
